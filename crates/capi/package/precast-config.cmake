# Defines precast::precast, the shared library, and precast::static.
if(NOT TARGET precast::precast)
  get_filename_component(_precast_prefix "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)
  add_library(precast::precast SHARED IMPORTED)
  add_library(precast::static STATIC IMPORTED)
  set_target_properties(precast::precast precast::static PROPERTIES
    INTERFACE_INCLUDE_DIRECTORIES "${_precast_prefix}/include")
  set_target_properties(precast::precast PROPERTIES
    IMPORTED_LOCATION "${_precast_prefix}/lib/libprecast.so.1"
    IMPORTED_SONAME libprecast.so.1)
  set_target_properties(precast::static PROPERTIES
    IMPORTED_LOCATION "${_precast_prefix}/lib/libprecast.a"
    INTERFACE_LINK_LIBRARIES "pthread;dl;m")
  unset(_precast_prefix)
endif()
