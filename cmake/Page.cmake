# Puts the server's web page into the library, as three strings.
foreach(file index.html page.css page.js)
  set(path ${PROJECT_SOURCE_DIR}/src/serve/page/${file})
  cmake_path(GET path EXTENSION extension)
  file(READ ${path} page${extension})
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${path})
endforeach()
file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/page_files.cpp @ONLY CONTENT [[
namespace strop::serve {
extern const char kPageHtml[] = R"page(@page.html@)page";
extern const char kPageCss[] = R"page(@page.css@)page";
extern const char kPageJs[] = R"page(@page.js@)page";
}
]])
target_sources(strop PRIVATE ${PROJECT_BINARY_DIR}/page_files.cpp)
