-- Wireshark's dissector for Braid: tshark -X lua_script:braid.lua -r FILE
--
-- It reads the files of BRAID_CAPTURE (docs/capture.md), and Braid's packets in UDP (docs/wire.md), of wire
-- versions 1 and 2. A field that both versions have keeps one name, so that a display filter works on both.

local link = Proto("braid_link", "Braid link")
local braid = Proto("braid", "Braid")

local ENVELOPE_VERSION = 1
local NEWEST_VERSION = 2
local PROBE_SIGNATURE, V1_SIGNATURE, V2_SIGNATURE, SHORT_MARKER = 0xb0, 0xb1, 0xb2, 0xc0
local FIRST_SERIAL = 0xfffffff0
local LOCATOR_SIZE, LINK_ENTRY_SIZE, MAX_LINKS = 31, 34, 8

-- Names of values and of bits.

local ENVELOPE = { sent = 1, congested = 2 }
local V1 = {
    packet = { numbered = 1, fragment = 2, hello = 4, ack = 8, ordered = 16, wants_ack = 32, rails = 64 },
    hello = { bound = 1, under_way = 2 },
    ack = { has_echo = 1, congested = 2, duplicate = 4, reassembled = 8 },
    request = { tagged = 1, has_data = 2, partial = 4, offer = 8, receipt = 16, fetch = 32, has_window = 64 },
}
local V2 = {
    packet = { numbered = 1, fragment = 2, hello = 4, ack = 8, ack_now = 16 },
    short = { ack_now = 1 },
    hello = { bound = 1, established = 2, seeks_local = 4, seeks_path = 8 },
    ack = { has_echo = 1, congested = 2, duplicate = 4, reassembled = 8, pong = 16, pushing_back = 32, lease = 64 },
    request = { tagged = 8, has_data = 16, partial = 32, rendezvous = 64, unordered = 128 },
}
local CREDIT = { bytes_denied = 1 }

local function from_zero(words)
    local names = {}
    local value = 0
    for word in words:gmatch("%S+") do
        names[value] = word
        value = value + 1
    end
    return names
end

local families = from_zero("none ip verbs efa-ud efa shm")
local memory_kinds = from_zero("host cuda other_device")
local probe_kinds = from_zero("none question answer other_version")
local datatypes = from_zero([[int8 uint8 int16 uint16 int32 uint32 int64 uint64 float32 float64 complex_float32
    complex_float64 long_double complex_long_double int128 uint128]])
local atomic_ops = from_zero([[min max sum product logical_or logical_and bitwise_or bitwise_and logical_xor
    bitwise_xor read write swap_if_equal swap_if_not_equal swap_if_less_equal swap_if_less swap_if_greater_equal
    swap_if_greater masked_swap]])
local statuses = from_zero([[ok again timed_out interrupted cancelled truncated no_message unknown_sender too_large
    invalid_argument unknown_peer unsupported out_of_memory bad_key out_of_bounds access_denied key_in_use
    peer_closed peer_died peer_timed_out peer_restarted peer_reset unreachable job_key_mismatch protocol_error
    device_error address_in_use closed operation_failed expired peer_cancelled bad_memory]])

-- The filters' values are version 1's, then those that version 2 adds. CTS is "pull" there, and FIN is "done".
local signals = from_zero("none probe goodbye reset challenge response ping redirect")
local frame_types = from_zero([[none message write read atomic continuation pull segment done credit ping withdraw
    key_request key_reply notice immediate_query management identity context_query context_answer key_query]])

-- Version 2's numbers on the wire.
local v2_signals = from_zero("none ping goodbye reset redirect")
local v2_requests = from_zero("none message write read atomic atomic")
local v2_controls = from_zero([[none continuation pull segment done credit ping withdraw key_request key_reply notice
    immediate_query management identity context_query context_answer key_query]])
local V2_FETCH_ATOMIC = 5

local function value_of(names, name)
    for value, candidate in pairs(names) do
        if candidate == name then return value end
    end
    return 0
end

local function name_in(names, value)
    return names[value] or ("unknown " .. value)
end

local function has(flags, mask)
    return bit.band(flags, mask) ~= 0
end

-- The fields, by the names that display filters use.

local fields = {}
local registered = { [link] = {}, [braid] = {} }

local function register(name, field, size)
    fields[name] = { field = field, size = size }
    table.insert(registered[name:find("^braid_link") and link or braid], field)
end

local function number(name, size, label, display, names)
    register(name, ProtoField["uint" .. 8 * size](name, label, display or base.DEC, names), size)
end

-- Takes the bits of each version. They have no fixed mask, since the versions place them differently.
local function flags(name, label, ...)
    number(name, 1, label, base.HEX)
    for _, bits in ipairs({ ... }) do
        for bit_name in pairs(bits) do
            local full_name = name .. "." .. bit_name
            if not fields[full_name] then register(full_name, ProtoField.bool(full_name, bit_name)) end
        end
    end
end

local function locator(name, label)
    register(name, ProtoField.string(name, label), LOCATOR_SIZE)
end

local function bytes(name, label)
    register(name, ProtoField.bytes(name, label))
end

number("braid_link.version", 1, "Version")
flags("braid_link.flags", "Flags", ENVELOPE)
locator("braid_link.local", "Local link")
locator("braid_link.remote", "Remote link")

number("braid.signature", 1, "Signature", base.HEX)
number("braid.checksum", 4, "CRC32C", base.HEX)
flags("braid.flags", "Flags", V1.packet, V2.packet)
number("braid.checked_size", 2, "Checked size")
number("braid.path", 1, "Path")
number("braid.attempt", 1, "Attempt")
number("braid.session", 4, "Receiver's connection")
number("braid.nonce", 8, "Receiver's nonce", base.HEX)
number("braid.sequence", 4, "Sequence")
number("braid.order", 4, "Order")
number("braid.fragment.offset", 2, "Fragment's offset")
number("braid.fragment.whole", 2, "Size of the whole payload")
bytes("braid.payload", "Payload")

number("braid.hello.signal", 1, "Signal", base.DEC, signals)
flags("braid.hello.flags", "Flags", V1.hello, V2.hello)
number("braid.hello.links", 1, "Links")
number("braid.hello.reply_link", 1, "Index of the sending link")
number("braid.hello.lease_us", 4, "Lease (us)")
number("braid.hello.features", 8, "Features", base.HEX)
number("braid.hello.mtu", 2, "MTU")
number("braid.hello.session", 4, "Sender's connection")
number("braid.hello.nonce", 8, "Sender's nonce", base.HEX)
number("braid.hello.address_version", 1, "Address version")
locator("braid.hello.home", "Home")
number("braid.hello.incarnation", 8, "Incarnation", base.HEX)
number("braid.hello.host", 8, "Host", base.HEX)
locator("braid.hello.reply_to", "Sending link")
number("braid.hello.link_name", 1, "Its name", base.HEX)
number("braid.hello.argument", 8, "Argument", base.HEX)
number("braid.hello.proof", 8, "Proof", base.HEX)

number("braid.ack.first_missing", 4, "First missing")
number("braid.ack.echo_sequence", 4, "Echoed sequence")
number("braid.ack.echo_attempt", 1, "Echoed attempt")
number("braid.ack.echo_path", 1, "Echoed path")
flags("braid.ack.flags", "Flags", V1.ack, V2.ack)
number("braid.ack.words", 1, "Words of bitmap")
number("braid.ack.hold_ns", 4, "Hold time (ns)")
number("braid.ack.receive_window", 4, "Receive window")
number("braid.ack.bitmap", 8, "Arrived", base.HEX)

locator("braid.rail.locator", "Link")
number("braid.rail.name", 1, "Name", base.HEX)
number("braid.rail.mtu", 2, "MTU")

number("braid.frame.type", 1, "Type", base.DEC, frame_types)
flags("braid.frame.flags", "Flags", V1.request, V2.request)
number("braid.frame.unused", 1, "Flags", base.HEX)
number("braid.frame.size", 2, "Size")
number("braid.tag", 8, "Tag", base.HEX)
number("braid.data", 8, "Remote data", base.HEX)
number("braid.length", 8, "Whole length")
number("braid.id", 8, "Id", base.HEX)
number("braid.sink", 8, "Sink's id", base.HEX)
number("braid.key", 8, "Key", base.HEX)
number("braid.offset", 8, "Offset")
number("braid.request", 4, "Partial request")
number("braid.atomic.op", 1, "Operation", base.DEC, atomic_ops)
number("braid.atomic.datatype", 1, "Datatype", base.DEC, datatypes)
number("braid.status", 1, "Status", base.DEC, statuses)
flags("braid.credit.flags", "Flags", CREDIT)
number("braid.credit.bytes", 4, "Byte limit")
number("braid.credit.messages", 4, "Message limit")
number("braid.window.size", 1, "Window's size")
number("braid.window.memory", 1, "Memory kind", base.DEC, memory_kinds)
number("braid.window.address", 8, "Window's address", base.HEX)
number("braid.window.link", 1, "Link's name", base.HEX)
number("braid.window.key", 8, "RDMA key", base.HEX)

number("braid.probe.kind", 1, "Kind", base.DEC, probe_kinds)
number("braid.probe.oldest_version", 1, "Oldest version")
number("braid.probe.version", 1, "Version")
number("braid.probe.id", 4, "Id")
locator("braid.probe.reply_to", "Reply to")
number("braid.probe.incarnation", 8, "Incarnation", base.HEX)
number("braid.probe.host", 8, "Host", base.HEX)
number("braid.probe.hold_ns", 4, "Hold time (ns)")
number("braid.probe.links", 1, "Links")
number("braid.probe.proof", 8, "Proof", base.HEX)

link.fields = registered[link]
braid.fields = registered[braid]

local malformed = ProtoExpert.new("braid.malformed", "Not a whole Braid packet", expert.group.MALFORMED,
                                  expert.severity.ERROR)
local foreign = ProtoExpert.new("braid.unknown_version", "Of a version that this dissector does not know",
                                expert.group.UNDECODED, expert.severity.WARN)
local corrupt = ProtoExpert.new("braid.bad_checksum", "The CRC32C is wrong", expert.group.CHECKSUM,
                                expert.severity.ERROR)
braid.experts = { malformed, foreign, corrupt }
local problem_notes = { [malformed] = "[malformed]", [foreign] = "[unknown version]", [corrupt] = "[bad checksum]" }

-- CRC32C, with the bit operations that Wireshark brings.

local crc_table = {}
for byte = 0, 255 do
    local crc = byte
    for _ = 1, 8 do crc = bit.bxor(bit.rshift(crc, 1), bit.band(crc, 1) * 0x82f63b78) end
    crc_table[byte] = crc
end

local function crc32c(range)
    local text, crc = range:bytes():raw(), 0xffffffff
    for index = 1, #text do
        crc = bit.bxor(bit.rshift(crc, 8), crc_table[bit.band(bit.bxor(crc, text:byte(index)), 0xff)])
    end
    return bit.bnot(crc) % 2 ^ 32
end

-- A reader goes through a packet, adds what it passes to the tree, and keeps notes for the Info column.

local Reader = {}
Reader.__index = Reader

local function new_reader(buffer, tree)
    return setmetatable({ buffer = buffer, tree = tree, at = 0, notes = {} }, Reader)
end

function Reader:left()
    return self.buffer:len() - self.at
end

function Reader:peek(size)
    if size > self:left() then error(malformed, 0) end
    return self.buffer(self.at, size)
end

function Reader:take(size)
    local range = self:peek(size)
    self.at = self.at + size
    return range
end

function Reader:note(...)
    table.insert(self.notes, string.format(...))
end

-- Returns a Lua number, or a UInt64 above 4 bytes. `size` is for a field that is narrower in version 2.
function Reader:number(name, size)
    local it = fields["braid" .. name]
    local range = self:take(size or it.size)
    self.tree:add_le(it.field, range)
    return range:len() > 4 and range:le_uint64() or range:le_uint()
end

function Reader:flags(name, bits)
    local range = self:take(1)
    local item = self.tree:add(fields["braid" .. name].field, range)
    local names = {}
    for bit_name in pairs(bits) do table.insert(names, bit_name) end
    table.sort(names, function(a, b) return bits[a] < bits[b] end)
    for _, bit_name in ipairs(names) do
        item:add(fields["braid" .. name .. "." .. bit_name].field, range, has(range:uint(), bits[bit_name]))
    end
    return range:uint()
end

-- Shows the next byte as the filters' value of that name, and does not pass it.
function Reader:show_as(name, names, value_name)
    self.tree:add(fields["braid" .. name].field, self:peek(1), value_of(names, value_name))
end

function Reader:numbers(prefix, names)
    for name in names:gmatch("%S+") do self:number(prefix .. name) end
end

-- Counted from the start of the connection.
function Reader:serial(name)
    return math.floor((self:number(name) - FIRST_SERIAL) % 2 ^ 32)
end

-- As Braid prints it.
local function locator_text(range)
    local family = range(0, 1):uint()
    if family == 0 then return "none" end
    if families[family] == "ip" then
        local port = range(3, 2):uint()
        if range(1, 1):uint() == 4 then return tostring(range(5, 4):ipv4()) .. ":" .. port end
        return "[" .. tostring(range(5, 16):ipv6()) .. "]:" .. port
    end
    local used = LOCATOR_SIZE - 1
    while used > 1 and range(used, 1):uint() == 0 do used = used - 1 end
    return name_in(families, family) .. ":" .. range(1, used):bytes():tohex(true)
end

function Reader:locator(name)
    local range = self:take(LOCATOR_SIZE)
    local text = locator_text(range)
    self.tree:add(fields["braid" .. name].field, range, text)
    return text
end

function Reader:payload(size)
    if size > 0 then self.tree:add(fields["braid.payload"].field, self:take(size)) end
end

-- Puts all that `read` passes under one heading.
function Reader:section(title, read)
    local parent, start = self.tree, self.at
    self.tree = parent:add(self:peek(1), title)
    read(self)
    self.tree:set_len(self.at - start)
    self.tree = parent
end

-- What the versions share.

local function read_window_keys(reader, stop)
    reader:number(".window.address")
    while reader.at < stop do reader:numbers(".window.", "link key") end
end

local function note_request(reader, kind, tag, length, suffix)
    local tag_text = tag and " tag=0x" .. tag:tohex():gsub("^0+(.)", "%1") or ""
    reader:note("%s%s length=%s%s", kind, tag_text, tostring(length), suffix)
end

-- A zero in place of a frame starts padding.
local function read_frames(reader, read_frame)
    while reader:left() > 0 and reader:peek(1):uint() ~= 0 do reader:section("Frame", read_frame) end
end

local function read_fragment(reader)
    reader:note("fragment at %d of %d", reader:number(".fragment.offset"), reader:number(".fragment.whole"))
end

local function read_address(reader)
    reader:number(".hello.address_version")
    reader:locator(".hello.home")
    reader:numbers(".hello.", "incarnation host")
end

local function read_ack(reader, version)
    reader:note("ack=%d", reader:serial(".ack.first_missing"))
    reader:numbers(".ack.", "echo_sequence echo_attempt echo_path")
    local bits = reader:flags(".ack.flags", version.ack)
    for _, name in ipairs({ "pong", "pushing_back" }) do
        if has(bits, version.ack[name] or 0) then reader:note("%s", name) end
    end
    local words = reader:number(".ack.words")
    reader:number(".ack.hold_ns")
    if version == V2 then reader:number(".ack.receive_window") end
    for _ = 1, words do reader:number(".ack.bitmap") end
end

local function read_link_entry(reader)
    reader.tree:append_text(": " .. reader:locator(".rail.locator"))
    reader:numbers(".rail.", "name mtu")
end

-- Version 2.

local function read_window(reader, size)
    if size == 0 then return end
    local stop = reader.at + size
    reader:number(".window.memory")
    read_window_keys(reader, stop)
end

local function read_request(reader, kind)
    local bits = reader:flags(".frame.flags", V2.request)
    local size = reader:number(".frame.size")
    local is_rendezvous = has(bits, V2.request.rendezvous)
    local tag = has(bits, V2.request.tagged) and reader:number(".tag")
    if has(bits, V2.request.has_data) then reader:number(".data") end
    local length = (is_rendezvous or has(bits, V2.request.partial)) and reader:number(".length") or size
    if is_rendezvous or kind ~= "message" then reader:number(".id") end
    if kind ~= "message" then reader:numbers(".", "key offset") end
    if kind == "atomic" then reader:numbers(".atomic.", "op datatype") end
    if is_rendezvous then read_window(reader, reader:number(".window.size")) end
    reader:payload(size)

    local label = bits % 8 == V2_FETCH_ATOMIC and "fetching atomic" or kind
    note_request(reader, label, tag, length, is_rendezvous and kind ~= "read" and " RTS" or "")
end

-- Each reads the fields of a frame that ends at `stop`, and may return a note in place of the frame's type.
local controls = {}

function controls.continuation(reader)
    reader:number(".request")
    reader:number(".offset", 4)
end

function controls.pull(reader, stop)
    reader:numbers(".", "id sink length")
    read_window(reader, math.max(stop - reader.at, 0))
    return "CTS"
end

function controls.segment(reader)
    reader:numbers(".", "sink offset")
end

function controls.done(reader)
    reader:number(".id")
    return "FIN " .. name_in(statuses, reader:number(".status"))
end

function controls.key_request(reader)
    reader:number(".key")
end

controls.key_reply = controls.key_request

function controls.notice(reader)
    reader:numbers(".", "data key offset length")
end

function controls.immediate_query(reader)
    reader:number(".id")
end

function controls.withdraw(reader)
    reader:numbers(".", "id tag")
end

function controls.key_query(reader)
    reader:numbers(".", "id key")
end

function controls.credit(reader)
    reader:numbers(".credit.", "bytes messages")
    reader:flags(".credit.flags", CREDIT)
end

-- The size counts the fields too, so a frame of an unknown kind can be skipped.
local function read_control(reader, kind)
    reader:take(1)
    local size = reader:number(".frame.size")
    local stop = reader.at + size
    local note = controls[kind] and controls[kind](reader, stop)
    if reader.at > stop then error(malformed, 0) end
    reader:payload(stop - reader.at)
    reader:note("%s", note or kind)
end

local function read_frame(reader)
    local first = reader:peek(1):uint()
    local is_control = first % 8 == 0
    local kind = is_control and name_in(v2_controls, math.floor(first / 8)) or v2_requests[first % 8]
    if not kind then error(malformed, 0) end
    reader:show_as(".frame.type", frame_types, kind)
    reader.tree:append_text(": " .. kind)
    if is_control then read_control(reader, kind) else read_request(reader, kind) end
end

local function read_token(reader, prefix)
    reader:number(prefix .. "session", 3)
    reader:number(prefix .. "nonce", 5)
end

local function read_hello(reader)
    local signal = v2_signals[reader:peek(1):uint()] or error(malformed, 0)
    reader:show_as(".hello.signal", signals, signal)
    reader:take(1)
    reader:flags(".hello.flags", V2.hello)
    local links, reply_link = reader:number(".hello.links"), reader:number(".hello.reply_link")
    if links > MAX_LINKS or reply_link >= links then error(malformed, 0) end
    reader:numbers(".hello.", "lease_us features")
    read_token(reader, ".hello.")
    reader:number(".hello.argument")
    read_address(reader)

    local sending_link = reader:peek(MAX_LINKS * LINK_ENTRY_SIZE):range(reply_link * LINK_ENTRY_SIZE, LOCATOR_SIZE)
    reader.sender = locator_text(sending_link)
    reader.tree:add(fields["braid.hello.reply_to"].field, sending_link, reader.sender)
    for _ = 1, links do reader:section("Link", read_link_entry) end
    reader:take((MAX_LINKS - links) * LINK_ENTRY_SIZE)
    reader:number(".hello.proof")
    reader:note("%s", signal == "none" and "hello" or signal)
end

-- `start` is where the flags are. The checked size counts the 5 bytes before them too.
local function verify_checksum(reader, start, checksum, checked_size)
    local stop = start - 5 + checked_size
    if stop < reader.at or stop > reader.buffer:len() then error(malformed, 0) end
    if crc32c(reader.buffer(start, stop - start)) ~= checksum then error(corrupt, 0) end
end

local function read_packet(reader)
    local checksum = reader:number(".checksum")
    local checked_start = reader.at
    local bits = reader:flags(".flags", V2.packet)
    local checked_size = reader:number(".checked_size")
    read_token(reader, ".")
    local sequence = reader:serial(".sequence")
    if has(bits, V2.packet.numbered) then reader:note("sequence=%d", sequence) end
    reader:numbers(".", "path attempt")
    if has(bits, V2.packet.fragment) then read_fragment(reader) end
    if has(bits, V2.packet.hello) then reader:section("Hello", read_hello) end
    if has(bits, V2.packet.ack) then reader:section("Ack", function() read_ack(reader, V2) end) end
    verify_checksum(reader, checked_start, checksum, checked_size)

    if has(bits, V2.packet.fragment) then return reader:payload(reader:left()) end
    read_frames(reader, read_frame)
end

local function read_short_packet(reader)
    reader:flags(".flags", V2.short)
    reader:note("sequence=%d", reader:serial(".sequence"))
    read_token(reader, ".")
    read_frames(reader, read_frame)
end

-- Version 1, for stored captures.

local function read_v1_window(reader, size)
    if size > 0 then read_window_keys(reader, reader.at + size) end
end

local function read_v1_request(reader, kind)
    local bits = reader:flags(".frame.flags", V1.request)
    local size = reader:number(".frame.size")
    local is_offer = has(bits, V1.request.offer)
    local tag = has(bits, V1.request.tagged) and reader:number(".tag")
    if has(bits, V1.request.has_data) then reader:number(".data") end
    local length = has(bits, V1.request.partial) and reader:number(".length") or size
    if is_offer or has(bits, V1.request.receipt) then reader:number(".id") end
    if kind ~= "message" then reader:numbers(".", "key offset") end
    if kind == "atomic" then reader:numbers(".atomic.", "op datatype") end
    if has(bits, V1.request.has_window) then read_v1_window(reader, reader:number(".window.size")) end
    reader:payload(size)
    note_request(reader, kind, tag, length, is_offer and " offered" or "")
end

-- What the other frames have in place of flags, and their fields.
local v1_controls = {
    continuation = { ".frame.unused", "" },
    pull = { ".frame.unused", "id sink length" },
    segment = { ".frame.unused", "sink offset" },
    done = { ".status", "id" },
    credit = { ".credit.flags", "credit.bytes credit.messages" },
}
local v1_requests = { message = true, write = true, read = true, atomic = true }

local function read_v1_frame(reader)
    local kind = name_in(frame_types, reader:number(".frame.type"))
    reader.tree:append_text(": " .. kind)
    if v1_requests[kind] then return read_v1_request(reader, kind) end

    local layout = v1_controls[kind] or error(malformed, 0)
    local bits = kind == "credit" and reader:flags(layout[1], CREDIT) or reader:number(layout[1])
    local size = reader:number(".frame.size")
    reader:numbers(".", layout[2])
    if kind == "pull" then read_v1_window(reader, size) else reader:payload(size) end
    reader:note("%s", kind == "done" and "done " .. name_in(statuses, bits) or kind)
end

local function read_v1_hello(reader)
    local signal = reader:number(".hello.signal")
    reader:flags(".hello.flags", V1.hello)
    reader:numbers(".hello.", "mtu session nonce")
    read_address(reader)
    reader.sender = reader:locator(".hello.reply_to")
    reader:numbers(".hello.", "link_name argument proof")
    reader:note("%s", signal == 0 and "hello" or name_in(signals, signal))
end

local function read_v1_packet(reader)
    local bits = reader:flags(".flags", V1.packet)
    reader:numbers(".", "path attempt session nonce")
    if has(bits, V1.packet.numbered) then
        reader:note("sequence=%d", reader:serial(".sequence"))
        reader:number(".order")
    end
    if has(bits, V1.packet.fragment) then read_fragment(reader) end
    if has(bits, V1.packet.hello) then reader:section("Hello", read_v1_hello) end
    if has(bits, V1.packet.ack) then reader:section("Ack", function() read_ack(reader, V1) end) end

    if has(bits, V1.packet.fragment) then return reader:payload(reader:left()) end
    local has_rails = has(bits, V1.packet.rails)
    if has_rails then reader:note("%d rails", math.floor(reader:left() / LINK_ENTRY_SIZE)) end
    while has_rails and reader:left() > 0 do reader:section("Link", read_link_entry) end
    read_frames(reader, read_v1_frame)
end

-- Probes, which both versions lay out alike.

local function read_probe(reader)
    local kind = name_in(probe_kinds, reader:number(".probe.kind"))
    reader:number(".probe.oldest_version")
    local version = reader:number(".probe.version")
    reader:note("ping %s id=%d", kind, reader:number(".probe.id"))
    local reply_to = reader:locator(".probe.reply_to")
    if kind == "question" then reader.sender = reply_to end
    reader:number(".path")
    if kind == "other_version" then return end
    if version < 1 or version > NEWEST_VERSION then error(foreign, 0) end

    reader:numbers(".probe.", "incarnation host hold_ns")
    local status = reader:number(".status")
    if status ~= 0 then reader:note("%s", name_in(statuses, status)) end
    local links = reader:number(".probe.links")
    reader:take(2)
    reader:number(".probe.proof")
    for _ = 1, links do reader:section("Link", read_link_entry) end
end

local function starts_short(first)
    return first == SHORT_MARKER or first == SHORT_MARKER + V2.short.ack_now
end

local function read_datagram(reader)
    if starts_short(reader:peek(1):uint()) then return read_short_packet(reader) end
    local signature = reader:number(".signature")
    if signature == V2_SIGNATURE then return read_packet(reader) end
    if signature == V1_SIGNATURE then return read_v1_packet(reader) end
    if signature == PROBE_SIGNATURE then return read_probe(reader) end
    error(math.floor(signature / 16) == 0xb and foreign or malformed, 0)
end

-- Reads as far as it can, and returns whether that was to the end.
local function try(reader, read)
    local is_whole, problem = pcall(read, reader)
    if is_whole then return true end
    if type(problem) == "string" then error(problem, 0) end
    reader.tree:add_proto_expert_info(problem)
    reader:note(problem_notes[problem])
    return false
end

local function show(reader, packet)
    packet.cols.protocol = "Braid"
    packet.cols.info = table.concat(reader.notes, ", ")
end

function braid.dissector(buffer, packet, tree)
    local reader = new_reader(buffer, tree:add(braid, buffer()))
    try(reader, read_datagram)
    show(reader, packet)
end

function link.dissector(buffer, packet, tree)
    local reader = new_reader(buffer, tree:add(link, buffer()))
    local is_sent, near, far
    local has_envelope = try(reader, function()
        if reader:number("_link.version") ~= ENVELOPE_VERSION then error(foreign, 0) end
        is_sent = has(reader:flags("_link.flags", ENVELOPE), ENVELOPE.sent)
        near, far = reader:locator("_link.local"), reader:locator("_link.remote")
        reader.tree:set_len(reader.at)
        reader.tree = tree:add(braid, reader:peek(math.max(reader:left(), 1)))
    end)
    if has_envelope then
        try(reader, read_datagram)
        packet.cols.src = is_sent and near or reader.sender or "peer"
        packet.cols.dst = is_sent and far or near
    end
    show(reader, packet)
end

-- Braid has no port of its own, so a UDP datagram is taken for Braid's if it reads as one to the end. UDP never
-- carries the short header, which would match too much other traffic.

local nowhere = setmetatable({}, { __index = function(self) return function() return self end end })

braid:register_heuristic("udp", function(buffer, packet, tree)
    if buffer:len() == 0 or starts_short(buffer(0, 1):uint()) then return false end
    if not pcall(read_datagram, new_reader(buffer, nowhere)) then return false end
    braid.dissector(buffer, packet, tree)
    return true
end)
DissectorTable.get("udp.port"):add_for_decode_as(braid)
