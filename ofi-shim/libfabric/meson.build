provider_install_dir = get_option('libdir') / 'libfabric'
provider_build_dir = meson.current_build_dir()

braid_provider = shared_library(
  'braid-fi',
  provider_sources,
  include_directories: internal_includes,
  dependencies: [braid_dep, libfabric_dep, threads_dep],
  gnu_symbol_visibility: 'inlineshidden',
  # A program may free an fi_info, whose NIC is this library's, after libfabric has closed the library.
  link_args: ['-Wl,-z,nodelete'],
  install: true,
  install_dir: provider_install_dir,
  install_rpath: '$ORIGIN/..',
)

subdir('braid')
