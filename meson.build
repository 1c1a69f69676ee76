project(
  'braid',
  'cpp',
  version: '0.2.0',
  license: 'MIT',
  meson_version: '>=1.0',
  default_options: ['cpp_std=c++20', 'buildtype=debugoptimized', 'warning_level=2', 'libdir=lib'],
)

cpp = meson.get_compiler('cpp')
add_project_arguments(
  '-DBRAID_VERSION="@0@"'.format(meson.project_version()),
  '-Wshadow',
  '-Wno-missing-field-initializers',
  language: 'cpp',
)

soversion = 1 # Raise it, and the name in libbraid.map, when a public struct of a release grows.

public_includes = include_directories('include')
internal_includes = include_directories('.', 'include')
pch = meson.project_source_root() / 'pch.hpp'
fmt_dep = dependency('fmt')
threads_dep = dependency('threads')

# Each layer adds what it has to these. driver_flags tells drivers.cpp which drivers were built.
core_sources = []
core_deps = [fmt_dep, threads_dep, dependency('numa'), dependency('libisal')]
driver_flags = []

subdir('driver')
subdir('verbs')
subdir('efa')
subdir('datapath')
subdir('rpc')

wiring = static_library(
  'braid-wiring',
  'drivers.cpp',
  cpp_args: driver_flags,
  include_directories: internal_includes,
  gnu_symbol_visibility: 'inlineshidden',
  pic: true,
)

# Tests link this archive to reach below the API.
core = static_library(
  'braid-core',
  core_sources,
  link_whole: wiring,
  include_directories: internal_includes,
  dependencies: core_deps,
  gnu_symbol_visibility: 'inlineshidden',
  cpp_args: cpp.get_supported_arguments('-fno-semantic-interposition'),
  pic: true,
  cpp_pch: pch,
)
core_dep = declare_dependency(link_with: core, include_directories: internal_includes, dependencies: core_deps)

libbraid = shared_library(
  'braid',
  link_whole: core,
  dependencies: core_deps,
  link_args: [
    '-Wl,-z,nodelete', # The progress thread and the fork handler must outlive a dlclose of the provider.
    '-Wl,-Bsymbolic-functions',
    '-Wl,--version-script=' + meson.current_source_dir() / 'libbraid.map',
  ],
  link_depends: 'libbraid.map',
  soversion: soversion,
  install: true,
)
braid_dep = declare_dependency(link_with: libbraid, include_directories: public_includes)
meson.override_dependency('braid', braid_dep)
install_subdir('include/braid', install_dir: get_option('includedir'))
import('pkgconfig').generate(
  libraries: ['-L${libdir}', '-lbraid'],
  name: 'braid',
  description: 'Reliable messages, RMA and atomics over EFA, verbs, DPDK, UDP and shared memory',
)

subdir('efa-model')
subdir('gpu-model')
subdir('ofi-shim')
subdir('group')
subdir('cmake')
subdir('tools')
subdir('examples')

gtest_dep = dependency('gtest_main', required: get_option('tests').disable_auto_if(meson.is_subproject()))
if gtest_dep.found()
  subdir('tests')
  subdir('benchmarks')
endif
