# A directory with nothing but a link to the provider. See set_provider_path() in preload.cpp.
provider_alias = custom_target(
  output: 'libbraid-alias-fi.so',
  command: ['ln', '-sfn', '../libbraid-fi.so', '@OUTPUT@'],
  depends: braid_provider,
  build_by_default: true,
)
install_symlink(
  'libbraid-alias-fi.so',
  pointing_to: '../libbraid-fi.so',
  install_dir: provider_install_dir / 'braid',
)
