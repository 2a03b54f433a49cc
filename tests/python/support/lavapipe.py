"""The environment in which Vulkan finds only Mesa's driver that runs on the CPU."""

import os
from pathlib import Path


def lavapipe() -> dict[str, str]:
    """STROP_LAVAPIPE names the manifest of another build than the system's. Empty if there is none."""
    manifests = [os.environ.get("STROP_LAVAPIPE"), *sorted(Path("/usr/share/vulkan/icd.d").glob("lvp_icd*.json"))]
    found = ":".join(map(str, manifests[:1] if manifests[0] else manifests[1:]))
    return {"VK_ICD_FILENAMES": found, "STROP_VULKAN_DEVICE": ""} if found else {}
