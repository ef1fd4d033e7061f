# What `cmake --install` and `cpack` put in place. Every path in it is relative, so the result may be moved.

include(CMakePackageConfigHelpers)

install(DIRECTORY include/knell DESTINATION "${CMAKE_INSTALL_INCLUDEDIR}")
install(FILES LICENSE README.md DESTINATION "${CMAKE_INSTALL_DATADIR}/doc/knell")
install(DIRECTORY docs DESTINATION "${CMAKE_INSTALL_DATADIR}/doc/knell")

# A program that builds with one release builds with every later one.
write_basic_package_version_file(knell-config-version.cmake COMPATIBILITY AnyNewerVersion ARCH_INDEPENDENT)
set(config_folder "${CMAKE_INSTALL_DATADIR}/cmake/knell")
install(TARGETS knell EXPORT knell-targets INCLUDES DESTINATION "${CMAKE_INSTALL_INCLUDEDIR}")
install(EXPORT knell-targets NAMESPACE knell:: DESTINATION "${config_folder}")
install(FILES cmake/knell-config.cmake cmake/knell-components.cmake "${PROJECT_BINARY_DIR}/knell-config-version.cmake"
  DESTINATION "${config_folder}")

function(_knell_install_pc pc_name pc_requires pc_cflags pc_libs)
  file(RELATIVE_PATH pc_to_include "${CMAKE_INSTALL_FULL_DATADIR}/pkgconfig" "${CMAKE_INSTALL_FULL_INCLUDEDIR}")
  configure_file(cmake/knell.pc.in ${pc_name}.pc @ONLY)
  install(FILES "${PROJECT_BINARY_DIR}/${pc_name}.pc" DESTINATION "${CMAKE_INSTALL_DATADIR}/pkgconfig")
endfunction()

_knell_install_pc(knell "" "-I\${includedir} -pthread" -pthread)
_knell_install_pc(knell-asio knell "" "")  # Asio is only headers, and not every package of it has a .pc
_knell_install_pc(knell-boost-asio knell -DKNELL_BOOST_ASIO "")
_knell_install_pc(knell-sqlite "knell sqlite3" "" "")
_knell_install_pc(knell-postgres "knell libpq" "" "")
_knell_install_pc(knell-mysql "knell libmariadb" "" "")
_knell_install_pc(knell-redis "knell hiredis" "" "")
_knell_install_pc(knell-redis-tls "knell-redis openssl" -DKNELL_REDIS_TLS "")
_knell_install_pc(knell-rabbitmq "knell librabbitmq" "" "")

# Debian asks for these two files, in a folder named after the package.
function(_knell_write_debian_docs package folder)
  string(TIMESTAMP now "%a, %d %b %Y %H:%M:%S +0000" UTC)
  file(WRITE "${folder}/changelog" "${package} (${PROJECT_VERSION}) unstable; urgency=medium\n\n"
    "  * Built from knell's source.\n\n -- ${CPACK_PACKAGE_CONTACT}  ${now}\n")
  configure_file("${PROJECT_SOURCE_DIR}/LICENSE" "${folder}/doc/copyright" COPYONLY NO_SOURCE_PERMISSIONS)
  file(ARCHIVE_CREATE OUTPUT "${folder}/doc/changelog.gz" PATHS "${folder}/changelog" FORMAT raw COMPRESSION GZip
    COMPRESSION_LEVEL 9)
endfunction()

if(PROJECT_IS_TOP_LEVEL)
  set(CPACK_GENERATOR TGZ DEB)
  set(CPACK_PACKAGE_FILE_NAME knell-${PROJECT_VERSION})
  set(CPACK_PACKAGE_CONTACT "The knell authors <nobody@knell.invalid>" CACHE STRING "Who maintains the packages")
  set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
  set(CPACK_DEBIAN_PACKAGE_NAME libknell-dev)
  set(CPACK_DEBIAN_PACKAGE_ARCHITECTURE all)
  set(CPACK_DEBIAN_PACKAGE_SECTION libdevel)
  set(CPACK_DEBIAN_PACKAGE_DESCRIPTION "A header-only C++20 library of deadlines that a payment either beats or misses.")
  set(CPACK_DEBIAN_PACKAGE_SUGGESTS "libasio-dev, libsqlite3-dev, libpq-dev, libmariadb-dev, libhiredis-dev, libssl-dev, librabbitmq-dev")

  set(debian "${PROJECT_BINARY_DIR}/debian")
  _knell_write_debian_docs(libknell-dev "${debian}")
  set(CPACK_PROJECT_CONFIG_FILE "${debian}/only-for-deb.cmake")
  file(WRITE "${CPACK_PROJECT_CONFIG_FILE}" "if(CPACK_GENERATOR STREQUAL DEB)\n"
    "  set(CPACK_INSTALLED_DIRECTORIES \"${debian}/doc\" usr/share/doc/libknell-dev)\nendif()\n")
  include(CPack)
endif()
