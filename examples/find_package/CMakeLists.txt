# A project of its own that uses an installed Strop. See docs/guide/install.md.
cmake_minimum_required(VERSION 3.25)
project(continue_text LANGUAGES CXX)

find_package(strop 0.1 REQUIRED)

add_executable(continue_text continue_text.cpp)
target_link_libraries(continue_text PRIVATE strop::strop)
