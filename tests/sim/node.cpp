#include "tests/sim/node.hpp"

#include <array>
#include <utility>

namespace braid::sim {

Node::Node(World& world, std::vector<Fabric*> fabrics, Station station, const NodeOptions& options)
    : Node(std::make_shared<Process>(world, std::move(fabrics), station, options), options) {}

Node::Node(Node& sibling, const NodeOptions& options) : Node(sibling.process_, options) {}

Node::Node(std::shared_ptr<Process> process, NodeOptions options)
    : process_(std::move(process)),
      options_(std::move(options)),
      table_(process_->domain()),
      queue_(process_->domain()),
      counter_(process_->domain()),
      receive_counter_(process_->domain()) {
    if (options_.counts) {
        options_.endpoint.counters = {
            .send = &counter_, .receive = &receive_counter_, .write = &counter_, .read = &counter_};
    }
    endpoint_.emplace(table_, queue_, options_.endpoint);
    address_ = endpoint_->address();
    process_->add(*this);
}

Endpoint& Node::endpoint() {
    process_->poll_soon();
    return *endpoint_;
}

CompletionQueue& Node::queue() {
    process_->poll_soon();
    return queue_;
}

Domain& Node::domain() {
    process_->poll_soon();
    return process_->domain();
}

std::vector<Failure> Node::close(Timeout linger) {
    std::vector<Failure> failures = call([&](Endpoint& closing) { return closing.close(linger); });
    collect();
    open_ = false;
    process_->remove(*this);
    return failures;
}

void Node::crash() {
    if (!open_) return;
    process_->unplug();
    while (!process_->nodes().empty()) {
        Node& node = *process_->nodes().back();
        node.open_ = false;
        process_->remove(node);
        node.endpoint_->close(Timeout::zero());
    }
}

std::size_t Node::take_completions(std::span<Completion> out) {
    const ProcessScope scope(&process_->state());
    if (!reads_queue) {
        process_->domain().poll();
        return 0;
    }
    if (!options_.takes_failures_apart) return queue_.poll(out);
    std::size_t count = 0;
    while (count < out.size()) {
        const CompletionQueue::Batch batch = queue_.poll_until_failure(out.subspan(count));
        count += batch.count;
        if (!batch.failure_is_next || count == out.size()) break;
        out[count++] = queue_.take_failure()->completion;
    }
    return count;
}

void Node::collect() {
    std::array<Completion, 32> batch;
    for (std::size_t count = batch.size(); count == batch.size();) {
        count = take_completions(batch);
        for (const Completion& completion : std::span(batch).first(count)) {
            if (on_completion) {
                on_completion(completion);
            } else {
                completions.push_back(completion);
            }
        }
    }
}

}  // namespace braid::sim
