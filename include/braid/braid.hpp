// Braid: reliable messages, RMA and atomics over EFA, verbs, DPDK, UDP and shared memory.
//
// A Domain holds AddressTables, CompletionQueues, Counters, MemoryRegions and Endpoints. They are
// move-only handles and may be destroyed in any order. One that has been moved from acts as if closed.
// Set-up calls throw braid::Error; data calls return a Status and never throw. examples/ping_pong.cpp is a
// whole program.
#pragma once

#include <braid/address.hpp>
#include <braid/atomic.hpp>
#include <braid/completion.hpp>
#include <braid/connection.hpp>
#include <braid/device.hpp>
#include <braid/domain.hpp>
#include <braid/endpoint.hpp>
#include <braid/format.hpp>
#include <braid/log.hpp>
#include <braid/memory.hpp>
#include <braid/probe.hpp>
#include <braid/shared_receive_queue.hpp>
#include <braid/statistics.hpp>
#include <braid/status.hpp>
#include <braid/types.hpp>
#include <braid/value.hpp>
