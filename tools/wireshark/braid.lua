-- Wireshark's dissector for Braid: tshark -X lua_script:braid.lua -r FILE
--
-- It reads the files of BRAID_CAPTURE (docs/capture.md), and Braid's packets in UDP (docs/wire.md).

local link = Proto("braid_link", "Braid link")
local braid = Proto("braid", "Braid")

local ENVELOPE_VERSION = 1
local PACKET_SIGNATURE, PROBE_SIGNATURE = 0xb1, 0xb0
local FIRST_SERIAL = 0xfffffff0
local LOCATOR_SIZE, OFFER_SIZE = 31, 34

-- Names of values and of bits.

local PACKET = { numbered = 1, fragment = 2, hello = 4, ack = 8, ordered = 16, wants_ack = 32, rails = 64 }
local REQUEST = { tagged = 1, has_data = 2, partial = 4, offer = 8, receipt = 16, fetch = 32, has_window = 64 }
local ENVELOPE = { sent = 1, congested = 2 }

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
local signals = from_zero("none probe goodbye reset challenge response")
local probe_kinds = from_zero("none question answer other_version")
local frame_types = from_zero("none message write read atomic continuation pull segment done credit")
local datatypes = from_zero([[int8 uint8 int16 uint16 int32 uint32 int64 uint64 float32 float64 complex_float32
    complex_float64 long_double complex_long_double int128 uint128]])
local atomic_ops = from_zero([[min max sum product logical_or logical_and bitwise_or bitwise_and logical_xor
    bitwise_xor read write swap_if_equal swap_if_not_equal swap_if_less_equal swap_if_less swap_if_greater_equal
    swap_if_greater masked_swap]])
local statuses = from_zero([[ok again timed_out interrupted cancelled truncated no_message unknown_sender too_large
    invalid_argument unknown_peer unsupported out_of_memory bad_key out_of_bounds access_denied key_in_use
    peer_closed peer_died peer_timed_out peer_restarted peer_reset unreachable job_key_mismatch protocol_error
    device_error address_in_use closed operation_failed]])

local function name_in(names, value)
    return names[value] or ("unknown " .. value)
end

-- Lua 5.2 has no bitwise operators.
local function has(flags, bit)
    return flags % (2 * bit) >= bit
end

-- The fields, by the names that display filters use.

local fields = {}
local registered = { [link] = {}, [braid] = {} }

local function register(name, field, size)
    fields[name] = { field = field, size = size, bits = {} }
    table.insert(registered[name:find("^braid_link") and link or braid], field)
end

local function number(name, size, label, display, names)
    register(name, ProtoField["uint" .. 8 * size](name, label, display or base.DEC, names), size)
end

local function flags(name, label, bits)
    number(name, 1, label, base.HEX)
    for bit_name, bit in pairs(bits) do
        local field = ProtoField.bool(name .. "." .. bit_name, bit_name, 8, nil, bit)
        register(name .. "." .. bit_name, field)
        table.insert(fields[name].bits, { bit = bit, field = field })
    end
    table.sort(fields[name].bits, function(a, b) return a.bit < b.bit end)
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
flags("braid.flags", "Flags", PACKET)
number("braid.path", 1, "Path")
number("braid.attempt", 1, "Attempt")
number("braid.session", 4, "Receiver's session")
number("braid.nonce", 8, "Receiver's nonce", base.HEX)
number("braid.sequence", 4, "Sequence")
number("braid.order", 4, "Order")
number("braid.fragment.offset", 2, "Fragment's offset")
number("braid.fragment.whole", 2, "Size of the whole payload")
bytes("braid.payload", "Payload")

number("braid.hello.signal", 1, "Signal", base.DEC, signals)
flags("braid.hello.flags", "Flags", { bound = 1, under_way = 2 })
number("braid.hello.mtu", 2, "MTU")
number("braid.hello.session", 4, "Sender's session")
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
flags("braid.ack.flags", "Flags", { has_echo = 1, congested = 2, duplicate = 4, reassembled = 8 })
number("braid.ack.words", 1, "Words of bitmap")
number("braid.ack.hold_ns", 4, "Hold time (ns)")
number("braid.ack.bitmap", 8, "Arrived", base.HEX)

locator("braid.rail.locator", "Link")
number("braid.rail.name", 1, "Name", base.HEX)
number("braid.rail.mtu", 2, "MTU")

number("braid.frame.type", 1, "Type", base.DEC, frame_types)
flags("braid.frame.flags", "Flags", REQUEST)
number("braid.frame.unused", 1, "Flags", base.HEX)
number("braid.frame.size", 2, "Size")
number("braid.tag", 8, "Tag", base.HEX)
number("braid.data", 8, "Remote data", base.HEX)
number("braid.length", 8, "Whole length")
number("braid.id", 8, "Id", base.HEX)
number("braid.sink", 8, "Sink's id", base.HEX)
number("braid.key", 8, "Key", base.HEX)
number("braid.offset", 8, "Offset")
number("braid.atomic.op", 1, "Operation", base.DEC, atomic_ops)
number("braid.atomic.datatype", 1, "Datatype", base.DEC, datatypes)
number("braid.status", 1, "Status", base.DEC, statuses)
flags("braid.credit.flags", "Flags", { bytes_denied = 1 })
number("braid.credit.bytes", 4, "Byte limit")
number("braid.credit.messages", 4, "Message limit")
number("braid.window.size", 1, "Window's size")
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
braid.experts = { malformed, foreign }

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

-- Returns a Lua number, or a UInt64 for 8 bytes.
function Reader:number(name)
    local it = fields["braid" .. name]
    local range = self:take(it.size)
    local item = self.tree:add_le(it.field, range)
    for _, bit in ipairs(it.bits) do item:add(bit.field, range) end
    return it.size == 8 and range:le_uint64() or range:le_uint()
end

function Reader:numbers(prefix, names)
    for name in names:gmatch("%S+") do self:number(prefix .. name) end
end

-- Counted from the start of the session, as people would.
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

-- Frames.

local function read_window(reader, size)
    local stop = reader.at + size
    if size > 0 then reader:number(".window.address") end
    while reader.at < stop do reader:numbers(".window.", "link key") end
end

local function read_request(reader, kind)
    local bits = reader:number(".frame.flags")
    local size = reader:number(".frame.size")
    local tag = has(bits, REQUEST.tagged) and reader:number(".tag")
    if has(bits, REQUEST.has_data) then reader:number(".data") end
    local length = has(bits, REQUEST.partial) and reader:number(".length") or size
    if has(bits, REQUEST.offer) or has(bits, REQUEST.receipt) then reader:number(".id") end
    if kind ~= "message" then reader:numbers(".", "key offset") end
    if kind == "atomic" then reader:numbers(".atomic.", "op datatype") end
    if has(bits, REQUEST.has_window) then read_window(reader, reader:number(".window.size")) end
    reader:payload(size)

    local tag_text = tag and " tag=0x" .. tag:tohex():gsub("^0+(.)", "%1") or ""
    reader:note("%s%s length=%s%s", kind, tag_text, tostring(length), has(bits, REQUEST.offer) and " offered" or "")
end

-- What the other frames have in place of flags, and their fields.
local plain_frames = {
    continuation = { ".frame.unused", "" },
    pull = { ".frame.unused", "id sink length" },
    segment = { ".frame.unused", "sink offset" },
    done = { ".status", "id" },
    credit = { ".credit.flags", "credit.bytes credit.messages" },
}
local requests = { message = true, write = true, read = true, atomic = true }

local function read_frame(reader)
    local kind = name_in(frame_types, reader:number(".frame.type"))
    reader.tree:append_text(": " .. kind)
    if requests[kind] then return read_request(reader, kind) end

    local layout = plain_frames[kind] or error(malformed, 0)
    local bits = reader:number(layout[1])
    local size = reader:number(".frame.size")
    reader:numbers(".", layout[2])
    if kind == "pull" then read_window(reader, size) else reader:payload(size) end
    reader:note("%s", kind == "done" and "done " .. name_in(statuses, bits) or kind)
end

-- Packets.

local function read_hello(reader)
    local signal = reader:number(".hello.signal")
    reader:numbers(".hello.", "flags mtu session nonce address_version")
    reader:locator(".hello.home")
    reader:numbers(".hello.", "incarnation host")
    reader.sender = reader:locator(".hello.reply_to")
    reader:numbers(".hello.", "link_name argument proof")
    reader:note("%s", signal == 0 and "hello" or name_in(signals, signal))
end

local function read_ack(reader)
    reader:note("ack=%d", reader:serial(".ack.first_missing"))
    reader:numbers(".ack.", "echo_sequence echo_attempt echo_path flags")
    local words = reader:number(".ack.words")
    reader:number(".ack.hold_ns")
    for _ = 1, words do reader:number(".ack.bitmap") end
end

local function read_rail(reader)
    reader.tree:append_text(": " .. reader:locator(".rail.locator"))
    reader:numbers(".rail.", "name mtu")
end

local function read_packet(reader)
    local bits = reader:number(".flags")
    reader:numbers(".", "path attempt session nonce")
    if has(bits, PACKET.numbered) then
        reader:note("sequence=%d", reader:serial(".sequence"))
        reader:number(".order")
    end
    if has(bits, PACKET.fragment) then
        reader:note("fragment at %d of %d", reader:number(".fragment.offset"), reader:number(".fragment.whole"))
    end
    if has(bits, PACKET.hello) then reader:section("Hello", read_hello) end
    if has(bits, PACKET.ack) then reader:section("Ack", read_ack) end

    if has(bits, PACKET.fragment) then return reader:payload(reader:left()) end
    local has_rails = has(bits, PACKET.rails)
    if has_rails then reader:note("%d rails", math.floor(reader:left() / OFFER_SIZE)) end
    while has_rails and reader:left() > 0 do reader:section("Rail", read_rail) end
    -- A zero in place of a frame's type starts padding.
    while reader:left() > 0 and reader:peek(1):uint() ~= 0 do reader:section("Frame", read_frame) end
end

local function read_probe(reader)
    local kind = name_in(probe_kinds, reader:number(".probe.kind"))
    reader:number(".probe.oldest_version")
    local version = reader:number(".probe.version")
    reader:note("ping %s id=%d", kind, reader:number(".probe.id"))
    local reply_to = reader:locator(".probe.reply_to")
    if kind == "question" then reader.sender = reply_to end
    reader:number(".path")
    if kind == "other_version" then return end
    if version ~= 1 then error(foreign, 0) end

    reader:numbers(".probe.", "incarnation host hold_ns")
    local status = reader:number(".status")
    if status ~= 0 then reader:note("%s", name_in(statuses, status)) end
    local links = reader:number(".probe.links")
    reader:take(2)
    reader:number(".probe.proof")
    for _ = 1, links do reader:section("Rail", read_rail) end
end

local function read_datagram(reader)
    local signature = reader:number(".signature")
    if signature == PACKET_SIGNATURE then return read_packet(reader) end
    if signature == PROBE_SIGNATURE then return read_probe(reader) end
    error(math.floor(signature / 16) == 0xb and foreign or malformed, 0)
end

-- Reads as far as it can, and returns whether that was to the end.
local function try(reader, read)
    local is_whole, problem = pcall(read, reader)
    if is_whole then return true end
    if type(problem) == "string" then error(problem, 0) end
    local is_foreign = rawequal(problem, foreign)
    reader.tree:add_proto_expert_info(problem)
    reader:note(is_foreign and "[unknown version]" or "[malformed]")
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
        is_sent = has(reader:number("_link.flags"), ENVELOPE.sent)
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

-- Braid has no port of its own, so a UDP datagram is taken for Braid's if it reads as one to the end.

local nowhere = setmetatable({}, { __index = function(self) return function() return self end end })

braid:register_heuristic("udp", function(buffer, packet, tree)
    if not pcall(read_datagram, new_reader(buffer, nowhere)) then return false end
    braid.dissector(buffer, packet, tree)
    return true
end)
DissectorTable.get("udp.port"):add_for_decode_as(braid)
