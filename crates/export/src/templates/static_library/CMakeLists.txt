# Use it with add_subdirectory, and link to @name@_library and to precast's C library.
cmake_minimum_required(VERSION 3.13...3.25)
project(@name@_library C)

add_library(@name@_library STATIC @name@.c)
target_include_directories(@name@_library PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_compile_definitions(@name@_library PRIVATE "@NAME@_LIBRARY_SOURCE=\"${CMAKE_CURRENT_SOURCE_DIR}/@name@.c\"")
set_target_properties(@name@_library PROPERTIES OUTPUT_NAME @name@ POSITION_INDEPENDENT_CODE ON)

option(@NAME@_WITHOUT_DATA "Leave the weights of @name@ out of the program" OFF)
if(@NAME@_WITHOUT_DATA)
  target_compile_definitions(@name@_library PRIVATE @NAME@_WITHOUT_DATA)
endif()
