# Use it with add_subdirectory, and link to counter_model.
cmake_minimum_required(VERSION 3.13)
project(counter_model C)

add_library(counter_model STATIC counter.c counter_constants.c tvmgen_counter.c)
target_include_directories(counter_model PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_compile_features(counter_model PRIVATE c_std_99)
if(CMAKE_C_COMPILER_ID MATCHES "GNU|Clang")
  target_compile_options(counter_model PRIVATE -ffp-contract=off)
endif()

# By itself, the folder also builds its self-test.
if(CMAKE_SOURCE_DIR STREQUAL CMAKE_CURRENT_SOURCE_DIR AND EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/example/self_test.c)
  add_executable(counter_example example/main.c example/self_test.c)
  target_link_libraries(counter_example counter_model)
  enable_testing()
  add_test(NAME counter_self_test COMMAND counter_example)
endif()
