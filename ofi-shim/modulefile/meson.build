module_dir = get_option('datadir') / 'modulefiles'

# The modulefile finds the prefix from its own place, so that an installation can be moved.
to_prefix = '.'
foreach folder : module_dir.split('/')
  to_prefix = to_prefix / '..'
endforeach

configure_file(
  input: 'braid.in',
  output: 'braid',
  configuration: {
    'version': meson.project_version(),
    'to_prefix': module_dir.startswith('/') ? get_option('prefix') : to_prefix,
    'bindir': get_option('bindir'),
    'libdir': get_option('libdir'),
  },
  install_dir: module_dir,
)
