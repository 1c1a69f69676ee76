// A program that links this has its operator new replaced, in libbraid too.
#pragma once

#include <cstddef>
#include <functional>

namespace braid::test {

/// How often this thread calls operator new during the work. Throws if the replacement is not in force.
std::size_t allocations_during(const std::function<void()>& work);

/// Every operator new of this thread throws during the work.
void without_memory(const std::function<void()>& work);

}  // namespace braid::test
