# The stand-ins have the names of NVIDIA's libraries, so they stay off every default library path. They share no
# code with the rest of the project.
gpu_model_install_dir = get_option('libdir') / 'braid' / 'gpu-model'
gpu_model_dir = meson.current_build_dir()
# Users reach them through `braid efa-model`. Without that, only tests build them.
ships_gpu_model = efa_model_headers.found()

gpu_model_lib = shared_library(
  'cuda',
  'allocations.cpp',
  'call.cpp',
  'contexts.cpp',
  'controls.cpp',
  'copies.cpp',
  'devices.cpp',
  'engine.cpp',
  'handover.cpp',
  'ipc.cpp',
  'lookup.cpp',
  'machine.cpp',
  'memory.cpp',
  'pointers.cpp',
  'report.cpp',
  'settings.cpp',
  'streams.cpp',
  'system.cpp',
  'vmm.cpp',
  include_directories: include_directories('..'),
  dependencies: [threads_dep, dependency('dl')],
  gnu_symbol_visibility: 'inlineshidden',
  link_args: ['-Wl,--version-script=' + meson.current_source_dir() / 'driver.map', '-Wl,-z,nodelete'],
  link_depends: 'driver.map',
  # Its time goes to memmove, and every test of GPU memory waits for it to build.
  override_options: ['optimization=0'],
  soversion: 1,
  build_by_default: ships_gpu_model,
  install: ships_gpu_model,
  install_dir: gpu_model_install_dir,
  cpp_pch: pch,
)

gpu_model_runtime = shared_library(
  'cudart',
  'runtime.cpp',
  include_directories: include_directories('..'),
  link_with: gpu_model_lib,
  gnu_symbol_visibility: 'inlineshidden',
  link_args: ['-Wl,--version-script=' + meson.current_source_dir() / 'runtime.map', '-Wl,-z,nodelete'],
  link_depends: 'runtime.map',
  override_options: ['optimization=0'],
  soversion: 13,
  build_by_default: ships_gpu_model,
  install: ships_gpu_model,
  install_dir: gpu_model_install_dir,
)
