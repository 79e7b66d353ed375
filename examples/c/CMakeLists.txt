cmake_minimum_required(VERSION 3.16)
project(read_digit C)
find_package(precast 0.1 REQUIRED)

add_executable(read_digit read_digit.c)
target_link_libraries(read_digit precast::precast)

add_executable(read_digit_static read_digit.c)
target_link_libraries(read_digit_static precast::static)
