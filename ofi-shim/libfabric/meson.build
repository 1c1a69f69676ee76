provider_install_dir = get_option('libdir') / 'libfabric'
provider_build_dir = meson.current_build_dir()

braid_provider = shared_library(
  'braid-fi',
  provider_sources,
  include_directories: internal_includes,
  dependencies: [braid_dep, libfabric_dep, threads_dep],
  gnu_symbol_visibility: 'inlineshidden',
  link_args: [
    # A program may free an fi_info, whose NIC is this library's, after libfabric has closed the library.
    '-Wl,-z,nodelete',
    '-Wl,--version-script=' + meson.current_source_dir() / 'exports.map',
  ],
  link_depends: 'exports.map',
  install: true,
  install_dir: provider_install_dir,
  install_rpath: '$ORIGIN/..',
  cpp_pch: pch,
)

subdir('braid')
