# Puts the web pages into the library, each as three strings.
function(strop_add_page name namespace folder)
  foreach(file ${ARGN})
    set(path ${PROJECT_SOURCE_DIR}/${folder}/${file})
    cmake_path(GET path EXTENSION extension)
    file(READ ${path} page${extension})
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${path})
  endforeach()
  string(TOLOWER ${name}_files.cpp source)
  file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/${source} @ONLY CONTENT [[
namespace @namespace@ {
extern const char k@name@Html[] = R"page(@page.html@)page";
extern const char k@name@Css[] = R"page(@page.css@)page";
extern const char k@name@Js[] = R"page(@page.js@)page";
}
]])
  target_sources(strop PRIVATE ${PROJECT_BINARY_DIR}/${source})
endfunction()

strop_add_page(Page strop::serve src/serve/page index.html page.css page.js)
strop_add_page(Lens strop src/lens/page lens.html lens.css lens.js)
