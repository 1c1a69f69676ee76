#include "group/pmix.hpp"

#include <pmix.h>
#include <unistd.h>

#include <cstdlib>

#include "group/signals.hpp"

namespace braid::group {
namespace {

/// The arguments of a call that does not block. PMIx may read them until it answers.
struct Request {
    std::string name{};
    std::vector<pmix_proc_t> procs{};
    pmix_info_t directive{};
    Pmix::OnAnswer on_answer{};
    Pmix::OnValue on_value{};
};

void require_success(pmix_status_t status, const char* call) {
    if (status == PMIX_SUCCESS) return;
    throw Error(Status::unreachable,
                std::string("the launcher cannot be used: ") + call + " says " + PMIx_Error_string(status));
}

pmix_proc_t proc_of(const std::string& job, std::size_t rank) {
    pmix_proc_t proc{.rank = static_cast<pmix_rank_t>(rank)};
    job.copy(proc.nspace, PMIX_MAX_NSLEN);
    return proc;
}

pmix_info_t flag(std::string_view key) {
    pmix_info_t info{.value = {.type = PMIX_BOOL, .data = {.flag = true}}};
    key.copy(info.key, PMIX_MAX_KEYLEN);
    return info;
}

void on_collective(pmix_status_t status, void* context) {
    const std::unique_ptr<Request> request(static_cast<Request*>(context));
    if (status == PMIX_SUCCESS || status == PMIX_OPERATION_SUCCEEDED)
        return request->on_answer(Pmix::Answer::ok);
    request->on_answer(status == PMIX_ERR_NOT_SUPPORTED ? Pmix::Answer::unsupported : Pmix::Answer::failed);
}

void on_constructed(pmix_status_t status, pmix_info_t*, std::size_t, void* context,
                    pmix_release_cbfunc_t release, void* release_context) {
    if (release != nullptr) release(release_context);
    on_collective(status, context);
}

void on_fetched(pmix_status_t status, pmix_value_t* value, void* context) {
    const std::unique_ptr<Request> request(static_cast<Request*>(context));
    const bool is_text = status == PMIX_SUCCESS && value != nullptr && value->type == PMIX_STRING;
    request->on_value(is_text ? std::optional<std::string>(value->data.string) : std::nullopt);
}

}  // namespace

/// Ends the connection at exit, even if a Process still holds it: a launcher takes a rank that ends without
/// PMIx_Finalize for failed.
struct Pmix::Attempt {
    Attempt() {
        try {
            connection = std::make_shared<Pmix>();
        } catch (const Error& error) {
            failure = error;
        }
    }
    Attempt(const Attempt&) = delete;
    ~Attempt() {
        if (connection != nullptr) connection->disconnect();
    }

    std::shared_ptr<Pmix> connection;
    std::optional<Error> failure;
};

std::shared_ptr<Pmix> Pmix::connect() {
    // Without this, PMIx_Init would look for a server of its own accord, or act as a job of one.
    if (std::getenv("PMIX_NAMESPACE") == nullptr) {
        throw Error(Status::unreachable,
                    "no PMIx launcher started this process; use mpirun or srun --mpi=pmix");
    }
    // A failure is final. PMIx_Init counts it as a use, so a second would seem to succeed, and PMIx_Finalize
    // would crash on it.
    static const Attempt attempt;
    if (attempt.failure) throw Error(*attempt.failure);
    if (attempt.connection->owner_ != getpid()) {
        throw Error(Status::closed, "the connection to the launcher belongs to the parent of a fork");
    }
    return attempt.connection;
}

Pmix::Pmix() : owner_(getpid()) {
    const SignalsBlocked for_its_thread;
    pmix_proc_t self{};
    require_success(PMIx_Init(&self, nullptr, 0), "PMIx_Init");
    job_ = self.nspace;

    const pmix_proc_t everyone = proc_of(job_, PMIX_RANK_WILDCARD);
    pmix_value_t* size = nullptr;
    const pmix_status_t status = PMIx_Get(&everyone, PMIX_JOB_SIZE, nullptr, 0, &size);
    if (status != PMIX_SUCCESS) PMIx_Finalize(nullptr, 0);
    require_success(status, "PMIx_Get of the job's size");
    placement_ = {self.rank, size->data.uint32};
    std::free(size);  // A number holds no other memory.
}

void Pmix::disconnect() {
    if (owner_ != getpid()) return;
    const std::lock_guard lock(mutex_);
    is_connected_ = false;
    PMIx_Finalize(nullptr, 0);
}

pmix_status_t Pmix::if_connected(const std::function<pmix_status_t()>& call) {
    const std::lock_guard lock(mutex_);
    return is_connected_ ? call() : PMIX_ERR_INIT;
}

void Pmix::publish(const std::string& key, const std::string& value) {
    std::string text = value;
    pmix_value_t wrapped{.type = PMIX_STRING, .data = {.string = text.data()}};
    require_success(if_connected([&] { return PMIx_Put(PMIX_GLOBAL, key.c_str(), &wrapped); }), "PMIx_Put");
    require_success(if_connected(PMIx_Commit), "PMIx_Commit");
}

void Pmix::construct_group(const std::string& name, const std::vector<std::size_t>& ranks, OnAnswer done) {
    auto owned = std::make_unique<Request>(Request{.name = name, .on_answer = std::move(done)});
    for (const std::size_t rank : ranks) owned->procs.push_back(proc_of(job_, rank));
    Request* request = owned.release();
    // The id goes unused. Unless it is asked for one, Open MPI 5's launcher answers a group on a single host
    // with no list of members, and PMIx 5 takes that for an error.
    request->directive = flag(PMIX_GROUP_ASSIGN_CONTEXT_ID);
    const pmix_status_t status = if_connected([&] {
        return PMIx_Group_construct_nb(request->name.c_str(), request->procs.data(), ranks.size(),
                                       &request->directive, 1, on_constructed, request);
    });
    if (status != PMIX_SUCCESS) on_collective(status, request);
}

void Pmix::fetch(std::size_t rank, const std::string& key, OnValue done) {
    auto* request = new Request{.name = key, .procs = {proc_of(job_, rank)}, .on_value = std::move(done)};
    const pmix_status_t status = if_connected([&] {
        return PMIx_Get_nb(request->procs.data(), request->name.c_str(), nullptr, 0, on_fetched, request);
    });
    if (status != PMIX_SUCCESS) on_fetched(status, nullptr, request);
}

}  // namespace braid::group
