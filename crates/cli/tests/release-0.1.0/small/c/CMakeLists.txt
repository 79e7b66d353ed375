# Use it with add_subdirectory, and link to default_model.
cmake_minimum_required(VERSION 3.13)
project(default_model C)

add_library(default_model STATIC default.c default_constants.c tvmgen_default.c)
target_include_directories(default_model PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_compile_features(default_model PRIVATE c_std_99)
if(CMAKE_C_COMPILER_ID MATCHES "GNU|Clang")
  target_compile_options(default_model PRIVATE -ffp-contract=off)
endif()

# By itself, the folder also builds its self-test.
if(CMAKE_SOURCE_DIR STREQUAL CMAKE_CURRENT_SOURCE_DIR AND EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/example/self_test.c)
  add_executable(default_example example/main.c example/self_test.c)
  target_link_libraries(default_example default_model)
  enable_testing()
  add_test(NAME default_self_test COMMAND default_example)
endif()
