// Precompiled for each large test program.
#include <gtest/gtest.h>

#include "../pch.hpp"
