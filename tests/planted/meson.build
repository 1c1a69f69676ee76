test(
  'planted-faults',
  find_program('plant.py'),
  args: meson.project_build_root(),
  depends: sim_tests,
  suite: ['sim', 'full'],
  timeout: 1800,
)
