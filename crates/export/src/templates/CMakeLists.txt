# Use it with add_subdirectory, and link to @name@_model.
cmake_minimum_required(VERSION 3.13)
project(@name@_model C)

add_library(@name@_model STATIC @sources@)
target_include_directories(@name@_model PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_compile_features(@name@_model PRIVATE c_std_99)
if(CMAKE_C_COMPILER_ID MATCHES "GNU|Clang")
  target_compile_options(@name@_model PRIVATE -ffp-contract=off)
endif()

# By itself, the folder also builds its self-test.
if(CMAKE_SOURCE_DIR STREQUAL CMAKE_CURRENT_SOURCE_DIR AND EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/example/self_test.c)
  add_executable(@name@_example example/main.c example/self_test.c)
  target_link_libraries(@name@_example @name@_model)
  enable_testing()
  add_test(NAME @name@_self_test COMMAND @name@_example)
endif()
