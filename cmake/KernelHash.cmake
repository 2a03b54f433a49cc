# A script: writes OUTPUT, a source file that holds a hash of COMPILER and of the files in SOURCES, in namespace SPACE.
set(digests "${COMPILER}")
foreach(source IN LISTS SOURCES)
  file(SHA256 ${source} digest)
  string(APPEND digests ${digest})
endforeach()
string(SHA256 hash "${digests}")
string(SUBSTRING ${hash} 0 16 hash)
file(WRITE ${OUTPUT} "namespace strop::${SPACE} {\nconst char* kernel_hash() { return \"${hash}\"; }\n}\n")
