# The release had every feature.
if is_disabler(braid_tool) or not (efa_dep.found() and libfabric_dep.found() and braid_group_dep.found())
  subdir_done()
endif

test('compat-0.1.0', find_program('compat_test.py'), args: meson.project_build_root(), suite: 'compat', timeout: 1200)
