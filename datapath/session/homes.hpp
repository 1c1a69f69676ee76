#pragma once

#include <vector>

#include "driver/grow.hpp"
#include "datapath/session/session.hpp"

namespace braid::session {

/// Sessions by the home of their address, oldest first. They are chained through themselves, so each costs
/// two or three pointers.
class Homes {
public:
    bool empty() const { return size_ == 0; }
    std::size_t size() const { return size_; }

    /// Makes room for one more. False if memory ran out.
    bool reserve() { return size_ < buckets_.size() || grow(); }

    /// Needs reserve().
    void add(Session& session) {
        append(session);
        ++size_;
    }

    void remove(Session& session) {
        *link_to(&session, session.address.home) = session.next_in_bucket;
        --size_;
    }

    template <class Predicate>
    Session* find(const driver::Locator& home, Predicate&& wanted) const {
        for (Session* at = empty() ? nullptr : buckets_[bucket_of(home)]; at != nullptr;
             at = at->next_in_bucket) {
            if (at->address.home == home && wanted(*at)) return at;
        }
        return nullptr;
    }

private:
    std::size_t bucket_of(const driver::Locator& home) const {
        return driver::hash(home) & (buckets_.size() - 1);
    }

    Session** link_to(const Session* target, const driver::Locator& home) {
        Session** link = &buckets_[bucket_of(home)];
        while (*link != target) link = &(*link)->next_in_bucket;
        return link;
    }

    void append(Session& session) {
        session.next_in_bucket = nullptr;
        *link_to(nullptr, session.address.home) = &session;
    }

    bool grow() {
        std::vector<Session*> other;
        if (!try_to_grow([&] { other.resize(std::max<std::size_t>(16, 2 * size_)); })) return false;
        other.swap(buckets_);
        for (Session* next : other) {
            while (next != nullptr) append(*std::exchange(next, next->next_in_bucket));
        }
        return true;
    }

    std::vector<Session*> buckets_;
    std::size_t size_ = 0;
};

}  // namespace braid::session
