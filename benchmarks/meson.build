# What count-instructions runs. It reaches providers through libfabric alone.
bench_fabric_dep = dependency('libfabric', required: get_option('ofi'))
if efa_dep.found() and bench_fabric_dep.found()
  tagged_instructions = executable(
    'tagged-instructions',
    'tagged_instructions.cpp',
    dependencies: [bench_fabric_dep, fmt_dep, dependency('dl')],
  )
endif
