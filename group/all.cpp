// One translation unit, so that the standard headers are read once. Each file also compiles alone.

// NOLINTBEGIN(bugprone-suspicious-include)
#include "group/activity.cpp"
#include "group/api.cpp"
#include "group/contacts.cpp"
#include "group/context.cpp"
#include "group/endpoint_network.cpp"
#include "group/engine.cpp"
#include "group/following.cpp"
#include "group/formation.cpp"
#include "group/launcher.cpp"
#include "group/leading.cpp"
#include "group/member_table.cpp"
#include "group/membership.cpp"
#include "group/message.cpp"
#include "group/pmix.cpp"
#include "group/root_directory.cpp"
#include "group/runtime.cpp"
// NOLINTEND(bugprone-suspicious-include)
