# Defines precast::precast, the shared library, and precast::static.
if(NOT TARGET precast::precast)
  get_filename_component(_precast_prefix "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)
  add_library(precast::precast SHARED IMPORTED)
  add_library(precast::static STATIC IMPORTED)
  set_target_properties(precast::precast precast::static PROPERTIES
    INTERFACE_INCLUDE_DIRECTORIES "${_precast_prefix}/include")

  set_property(TARGET precast::precast PROPERTY IMPORTED_LOCATION "${_precast_prefix}/@SHARED@")
  if(WIN32)
    set_property(TARGET precast::precast PROPERTY IMPORTED_IMPLIB "${_precast_prefix}/@LINKED@")
  elseif(APPLE)
    set_property(TARGET precast::precast PROPERTY IMPORTED_SONAME "@rpath/@SONAME@")
  else()
    set_property(TARGET precast::precast PROPERTY IMPORTED_SONAME "@SONAME@")
  endif()

  set_property(TARGET precast::static PROPERTY IMPORTED_LOCATION "${_precast_prefix}/@STATIC@")
  set_property(TARGET precast::static PROPERTY INTERFACE_LINK_LIBRARIES @SYSTEM_LIBRARIES@)
  unset(_precast_prefix)
endif()
