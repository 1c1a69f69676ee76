// A program that links this has its operator new replaced, in libbraid too.
#pragma once

#include <cstddef>
#include <functional>

namespace braid::test {

/// How often this thread calls operator new during the work. Throws if the replacement is not in force.
std::size_t allocations_during(const std::function<void()>& work);

/// After `allowed` calls, every operator new of this thread throws during the work. Returns how many calls
/// there were, the failed ones too.
std::size_t without_memory(const std::function<void()>& work, std::size_t allowed = 0);

}  // namespace braid::test
