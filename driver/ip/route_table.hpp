#pragma once

#include <new>
#include <vector>

#include "driver/link.hpp"

namespace braid::driver::ip {

/// What a link remembers about each Route. Numbers are reused.
template <class Destination>
class RouteTable {
public:
    Status add(const Destination& destination, Route& route) noexcept {
        if (unused_.empty()) {
            try {
                destinations_.emplace_back();
                unused_.reserve(destinations_.capacity());  // So that remove() cannot fail.
            } catch (const std::bad_alloc&) {
                return Status::out_of_memory;
            }
            unused_.push_back(destinations_.size() - 1);
        }
        route = unused_.back();
        unused_.pop_back();
        destinations_[route] = destination;
        return Status::ok;
    }

    void remove(Route route) noexcept { unused_.push_back(route); }

    Destination& operator[](Route route) noexcept { return destinations_[route]; }

private:
    std::vector<Destination> destinations_;
    std::vector<Route> unused_;
};

}  // namespace braid::driver::ip
