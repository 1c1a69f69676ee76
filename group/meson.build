braid_group_dep = dependency('', required: false)
pmix_dep = dependency('pmix', version: '>=4.2', include_type: 'system', required: get_option('group'))
if not pmix_dep.found()
  subdir_done()
endif

# Tests link this archive to reach below the API.
group_core = static_library(
  'braid-group-core',
  'all.cpp',
  include_directories: internal_includes,
  dependencies: [pmix_dep, threads_dep],
  gnu_symbol_visibility: 'inlineshidden',
  pic: true,
)

libbraid_group = shared_library(
  'braid-group',
  link_whole: group_core,
  dependencies: [braid_dep, pmix_dep, threads_dep],
  link_args: [
    '-Wl,-z,nodelete', # The connection to the launcher lasts until exit.
    '-Wl,--version-script=' + meson.project_source_root() / 'libbraid.map',
  ],
  link_depends: '../libbraid.map',
  soversion: soversion,
  install: true,
  install_rpath: '$ORIGIN',
)
braid_group_dep = declare_dependency(link_with: libbraid_group, dependencies: braid_dep)
meson.override_dependency('braid-group', braid_group_dep)
import('pkgconfig').generate(
  libraries: ['-L${libdir}', '-lbraid-group'],
  requires: 'braid',
  name: 'braid-group',
  description: 'Process groups for Braid, with a PMIx launcher or without',
)
