#pragma once

#include <algorithm>

#include "datapath/message/op.hpp"
#include "datapath/message/pattern.hpp"

namespace braid::message {

/// Receives that wait for a message. Most programs receive in the order in which messages come, so a receive
/// is in a plain list until several searches have skipped it, and in hash tables from then on. A message then
/// takes one look-up for each mask in use, however many receives there are.
///
/// A Receive has the hooks Queued, AsPosted and ByContext, and the members of OpBase that are used here.
template <class Receive>
class PostedReceives {
public:
    void add(Receive& receive) { fresh_.push_back(receive); }

    void remove(Receive& receive) {
        if (linked<AsPosted>(receive)) [[unlikely]]
            return remove_indexed(receive);
        receive.Hook<Queued>::leave_list();
    }

    /// The first to be posted of those that match.
    Receive* find(std::uint64_t tag, const Peer* from) {
        Receive* first = nullptr;
        for (const Shape& shape : shapes_) {
            Receive* found =
                by_pattern_.front({{tag & ~shape.ignore, shape.is_directed ? from : nullptr}, shape.ignore});
            if (found != nullptr && (first == nullptr || found->ticket < first->ticket)) first = found;
        }
        const auto wants = [&](const Receive& receive) { return pattern_of(receive).matches(tag, from); };
        return first != nullptr ? first : find_fresh(wants);
    }

    /// The first to be posted of those that have this context.
    Receive* find(const void* context) {
        Receive* first = by_context_.front({context});
        const auto has_it = [&](const Receive& receive) { return receive.context == context; };
        return first != nullptr ? first : find_fresh(has_it);
    }

    /// What find() gives if that is the oldest receive of all, and in no table. Otherwise null.
    [[gnu::always_inline]] Receive* oldest_if_it_wants(std::uint64_t tag, const Peer& from) const {
        if (!indexed_.empty() || fresh_.empty()) return nullptr;
        Receive& oldest = fresh_.front();
        return Pattern{{oldest.tag, oldest.peer}, oldest.ignore}.matches(tag, &from) ? &oldest : nullptr;
    }

    /// Those that are directed at one peer, or at none, are directed at the other from now on.
    void redirect(const Peer* from, Peer& to) {
        // A table has each pattern's receives in the order posted, so all are indexed anew.
        while (Receive* receive = indexed_.last()) {
            remove_indexed(*receive);
            fresh_.push_front(*receive);
        }
        for (Receive& receive : fresh_) {
            if (receive.peer == from) receive.peer = &to;
        }
    }

    /// In the order posted. The visitor may remove the receive that it is given.
    template <class Visitor>
    void for_each(Visitor visit) const {
        for (Receive& receive : indexed_) visit(receive);
        for (Receive& receive : fresh_) visit(receive);
    }

private:
    /// Which parts of a message some of the indexed receives look at.
    struct Shape {
        std::uint64_t ignore = 0;
        bool is_directed = false;
        std::size_t receives = 0;
    };

    struct ContextKey {
        const void* context = nullptr;

        std::uint64_t hash() const { return spread(reinterpret_cast<std::uintptr_t>(context)); }
        bool operator==(const ContextKey&) const = default;
    };

    static Pattern pattern_of(const Receive& receive) {
        return {{receive.tag & ~receive.ignore, receive.peer}, receive.ignore};
    }

    auto shape_of(const Receive& receive) {
        return std::ranges::find_if(shapes_, [&](const Shape& shape) {
            return shape.ignore == receive.ignore && shape.is_directed == (receive.peer != nullptr);
        });
    }

    template <class Predicate>
    Receive* find_fresh(Predicate is_meant) {
        for (Receive& receive : fresh_) {
            if (is_meant(receive)) return &receive;
            if (receive.passed_by < passes_before_indexing) {
                ++receive.passed_by;
            } else if (&receive == fresh_.first()) {  // Only after all older ones, which keeps their order.
                index(receive);
            }
        }
        return nullptr;
    }

    /// If memory runs out, it stays where it is.
    [[gnu::noinline]] void index(Receive& receive) {
        if (!by_pattern_.reserve() || !by_context_.reserve()) return;
        const auto add_shape = [&] { shapes_.push_back({receive.ignore, receive.peer != nullptr}); };
        if (shape_of(receive) == shapes_.end() && !try_to_grow(add_shape)) return;
        ++shape_of(receive)->receives;
        unlink<Queued>(receive);
        by_pattern_.push(pattern_of(receive), receive);
        by_context_.push({receive.context}, receive);
        indexed_.push_back(receive);
    }

    [[gnu::noinline]] void remove_indexed(Receive& receive) {
        unlink<AsPosted>(receive);
        by_pattern_.remove(pattern_of(receive), receive);
        by_context_.remove({receive.context}, receive);
        const auto shape = shape_of(receive);
        if (--shape->receives == 0) shapes_.erase(shape);
    }

    List<Receive, Queued> fresh_;  ///< All later than the indexed ones.
    List<Receive, AsPosted> indexed_;
    std::vector<Shape> shapes_;
    KeyedQueues<Pattern, Receive, Queued> by_pattern_;
    KeyedQueues<ContextKey, Receive, ByContext> by_context_;
};

}  // namespace braid::message
