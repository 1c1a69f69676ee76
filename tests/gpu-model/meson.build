cuda_calls_dep = declare_dependency(
  link_with: static_library(
    'gpu-model-calls',
    'cuda.cpp',
    dependencies: test_support_dep,
    override_options: ['optimization=0'],
  ),
  dependencies: [test_support_dep, dependency('dl')],
)

# It has no path to the stand-in built in, so the same program runs on a real GPU.
gpu_contract = executable(
  'gpu-contract',
  'contract_copies_test.cpp',
  'contract_test.cpp',
  dependencies: cuda_calls_dep,
  override_options: ['optimization=0'],
)
gpu_model_test = executable(
  'gpu-model-test',
  'breaches_test.cpp',
  'runtime_test.cpp',
  'stand_in_test.cpp',
  dependencies: cuda_calls_dep,
  override_options: ['optimization=0'],
)
braid_caller = shared_library('braid-caller', 'caller.cpp')

foreach name, program : {'contract': gpu_contract, 'stand-in': gpu_model_test}
  test(
    'gpu-model-' + name,
    program,
    env: {'LD_LIBRARY_PATH': gpu_model_dir + ':' + meson.current_build_dir(), 'GPU_MODEL': 'gpus=2'},
    depends: [gpu_model_lib, gpu_model_runtime, braid_caller],
    suite: 'gpu-model',
    timeout: 300,
  )
endforeach

if not is_disabler(efa_model_lib) and not is_disabler(braid_tool)
  test(
    'gpu-model-command',
    find_program('command-test'),
    args: [braid_tool, gpu_contract, gpu_model_test],
    depends: [efa_model_lib, gpu_model_lib],
    suite: 'gpu-model',
    timeout: 300,
  )
endif
