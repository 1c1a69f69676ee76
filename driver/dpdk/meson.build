# Only the module links DPDK, so a program that does not ask for a dpdk device never loads it.
dpdk_dep = dependency('libdpdk', version: '>=22.11', required: get_option('dpdk'), include_type: 'system')
if not dpdk_dep.found()
  subdir_done()
endif

core_sources += files('driver.cpp', 'link.cpp', 'loader.cpp', 'pci.cpp', 'waker.cpp')
core_sources += files('ethernet_port.cpp', 'frames.cpp', 'neighbours.cpp')
core_deps += dependency('dl')
driver_flags += '-DBRAID_WITH_DPDK'

dpdk_module = shared_module(
  'braid-dpdk',
  'module/arguments.cpp',
  'module/control_thread.cpp',
  'module/descriptors.cpp',
  'module/eal.cpp',
  'module/ethdev.cpp',
  'module/interface_guard.cpp',
  'module/interrupt_lock.cpp',
  'module/isolation.cpp',
  'module/nic.cpp',
  'module/pool.cpp',
  # For the interrupt handles, which DPDK has yet to declare stable.
  cpp_args: ['-DALLOW_EXPERIMENTAL_API', '-DALLOW_INTERNAL_API'],
  include_directories: internal_includes,
  dependencies: [dpdk_dep, fmt_dep, threads_dep],
  gnu_symbol_visibility: 'inlineshidden',
  link_args: ['-Wl,--no-undefined', '-Wl,--version-script=' + meson.current_source_dir() / 'module/exports.map'],
  link_depends: 'module/exports.map',
  install: true,
  install_dir: get_option('libdir') / 'braid',
)
