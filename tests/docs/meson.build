docs_test = find_program('docs_test.py')
test('docs-text', docs_test, args: [meson.project_build_root(), 'Text'], suite: 'docs', timeout: 120)

# The manual describes every feature, so only a build that has them all can be held against it.
if is_disabler(braid_tool) or not (efa_dep.found() and dpdk_dep.found() and libfabric_dep.found())
  subdir_done()
endif
foreach name, class : {'commands': 'Commands', 'examples': 'Examples'}
  test('docs-' + name, docs_test, args: [meson.project_build_root(), class], suite: 'docs', timeout: 900)
endforeach
