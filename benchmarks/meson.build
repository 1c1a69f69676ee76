executable('floor', 'floor.cpp', dependencies: fmt_dep)
executable('message-instructions', 'message_instructions.cpp', dependencies: [braid_dep, fmt_dep])
executable('batch-instructions', 'batch_instructions.cpp', dependencies: [braid_dep, fmt_dep])
executable('takeover', 'takeover.cpp', dependencies: [braid_dep, fmt_dep])
executable('rpc-threads', 'rpc_threads.cpp', dependencies: [braid_dep, fmt_dep, threads_dep])

if not efa_dep.found() or not is_variable('braid_provider')
  subdir_done()
endif

# It reaches both providers through libfabric alone.
tagged_instructions = executable(
  'tagged-instructions',
  'tagged_instructions.cpp',
  dependencies: [libfabric_dep, fmt_dep, dependency('dl')],
)

test(
  'efa-full-instructions',
  find_program('count-instructions'),
  args: [meson.project_build_root(), '100'],
  depends: [tagged_instructions, braid_provider, efa_model_lib],
  suite: ['efa', 'full'],
  timeout: 1800,
)
