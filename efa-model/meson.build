# The model needs libibverbs' headers only, and shares no code with the rest of the project.
efa_model_headers = dependency('libibverbs', required: get_option('efa'))
efa_model_lib = disabler()
if not efa_model_headers.found()
  subdir_done()
endif

efa_model_lib = shared_library(
  'braid-efa-model',
  'adapter.cpp',
  'claims.cpp',
  'command.cpp',
  'completion_queues.cpp',
  'delivery.cpp',
  'dma.cpp',
  'dmabuf.cpp',
  'driver.cpp',
  'fabric.cpp',
  'inquiry.cpp',
  'interpose.cpp',
  'machine.cpp',
  'memory.cpp',
  'network.cpp',
  'pins.cpp',
  'queue_pairs.cpp',
  'report.cpp',
  'resources.cpp',
  'send_queue.cpp',
  'settings.cpp',
  'share.cpp',
  'sysfs.cpp',
  'system.cpp',
  'trap.cpp',
  include_directories: include_directories('..'),
  dependencies: [efa_model_headers.partial_dependency(compile_args: true), threads_dep, dependency('dl')],
  gnu_symbol_visibility: 'inlineshidden',
  # Preloading the system's libstdc++ would displace a newer one that the program brings.
  link_args: [
    '-static-libstdc++',
    '-Wl,--exclude-libs,ALL',
    '-Wl,--version-script=' + meson.current_source_dir() / 'exports.map',
    '-Wl,-z,nodelete',
  ],
  link_depends: 'exports.map',
  install: true,
  cpp_pch: pch,
)
