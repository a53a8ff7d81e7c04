#!lua flags=allow-oom
-- What must be atomic. It runs on a full server too, since only consumers can make room.
-- KEYS[1] is a destination's hash, and KEYS[1]:N the stream of its partition N.
-- ARGV is an operation, a member, its group, its partition or -1, and the operation's arguments.
local destination, member, group, partition = KEYS[1], ARGV[2], ARGV[3], tonumber(ARGV[4])
local call = redis.call
local prefix = 'streamhost:member:'
-- The consumer that holds what dead members left. It is never alive.
local nobody = prefix .. 'nobody'
local partitions = tonumber(call('HGET', destination, 'partitions') or 0)

local function isMember(name) return name:sub(1, #prefix) == prefix end

-- A member lives while its lease lasts and its connection is open. Other software's consumers never die.
local known = {}
local function alive(name)
  if known[name] == nil then
    known[name] = not isMember(name) or call('EXISTS', name) == 1 and call('PUBSUB', 'NUMSUB', name)[2] > 0
  end
  return known[name]
end

-- streams lists the keys of one partition, or of all for -1.
local function streams(only)
  if only >= 0 then return {destination .. ':' .. only} end
  local keys = {}
  for i = 1, partitions do keys[i] = destination .. ':' .. (i - 1) end
  return keys
end

local function xinfo(...)
  local rows = {}
  for i, pairs in ipairs(call('XINFO', ...)) do
    rows[i] = {}
    for j = 1, #pairs, 2 do rows[i][pairs[j]] = pairs[j + 1] end
  end
  return rows
end

local function create(key, name, start)
  local reply = redis.pcall('XGROUP', 'CREATE', key, name, start, 'MKSTREAM')
  if reply.err and not reply.err:find('BUSYGROUP') then error(reply) end
end

-- abandoned counts the group's messages that dead members hold, and lists those members.
local function abandoned(key)
  local count, dead = 0, {}
  for _, holder in ipairs(call('XPENDING', key, group)[4] or {}) do
    if not alive(holder[1]) then count, dead[#dead + 1] = count + holder[2], holder[1] end
  end
  return count, dead
end

local function ids(pending)
  local list = {}
  for i, entry in ipairs(pending) do list[i] = entry[1] end
  return list
end

local operations = {}

-- declare makes the partitions and the given groups. A new stream gets every group of the others, so that
-- nothing is trimmed from it before they have read it.
function operations.declare(count, ...)
  partitions = math.max(partitions, count)
  call('HSET', destination, 'partitions', partitions)
  local groups, missing = {}, {}
  for _, key in ipairs(streams(-1)) do
    if call('EXISTS', key) == 0 then missing[#missing + 1] = key else
      for _, g in ipairs(xinfo('GROUPS', key)) do groups[g.name] = true end
    end
  end
  for _, key in ipairs(missing) do
    create(key, nobody, 0)
    call('XGROUP', 'DESTROY', key, nobody)
    for name in pairs(groups) do create(key, name, 0) end
  end
  for _, key in ipairs(streams(-1)) do
    for _, name in ipairs({...}) do create(key, name, 0) end
  end
end

-- An anonymous consumer's group has its member's name.
function operations.join(count, lease)
  call('SET', member, destination, 'PX', lease)
  if group ~= member then return operations.declare(count, group) end
  operations.declare(count)
  for _, key in ipairs(streams(partition)) do create(key, group, '$') end
end

function operations.leave()
  call('DEL', member)
  for _, key in ipairs(group == member and streams(-1) or {}) do redis.pcall('XGROUP', 'DESTROY', key, group) end
end

-- check returns whether the member may read, how many messages are abandoned, and the number of partitions.
function operations.check()
  if not alive(member) then return redis.error_reply('EXPIRED the lease of this member has run out') end
  if partition >= 0 and group ~= member then
    local field = 'owner:' .. group .. ':' .. partition
    local owner = call('HGET', destination, field)
    if owner ~= member then
      if owner and alive(owner) then return {0, 0, partitions} end
      call('HSET', destination, field, member)
    end
  end
  local count = 0
  for _, key in ipairs(streams(partition)) do count = count + abandoned(key) end
  return {1, count, partitions}
end

-- claim answers like XREADGROUP with the oldest abandoned messages, each with its number of earlier deliveries.
function operations.claim(count)
  local reply = {}
  for _, key in ipairs(streams(partition)) do
    for _, dead in ipairs(select(2, abandoned(key))) do
      while dead ~= nobody do
        local left = ids(call('XPENDING', key, group, '-', '+', 1000, dead))
        if #left == 0 then break end
        left[#left + 1] = 'JUSTID'
        call('XCLAIM', key, group, nobody, 0, unpack(left))
      end
    end
    local entries = {}
    for _, pending in ipairs(call('XPENDING', key, group, '-', '+', count, nobody)) do
      local entry = call('XCLAIM', key, group, member, 0, pending[1])[1]
      if entry then entries[#entries + 1] = {entry[1], entry[2], pending[4]} end
    end
    count, reply[#reply + 1] = count - #entries, {key, entries}
  end
  return reply
end

-- unread counts what a group has not been given. Where the server cannot tell, it stops at 10000.
local function unread(key, g)
  return g.lag or #call('XRANGE', key, '(' .. g['last-delivered-id'], '+', 'COUNT', 10000)
end

-- lag returns, for each partition that has the group, its number, what is not acked, and the live members.
function operations.lag()
  local reply = {}
  for i, key in ipairs(streams(-1)) do
    for _, g in ipairs(call('EXISTS', key) == 1 and xinfo('GROUPS', key) or {}) do
      if g.name == group then
        local members = 0
        for _, c in ipairs(xinfo('CONSUMERS', key, group)) do members = members + (alive(c.name) and 1 or 0) end
        for _, n in ipairs({i - 1, g.pending + unread(key, g), members}) do reply[#reply + 1] = n end
      end
    end
  end
  return reply
end

-- backlog includes what the member holds, since only that knows what is still on its way to it.
function operations.backlog()
  local count = 0
  known[member] = false
  for _, key in ipairs(streams(partition)) do
    for _, g in ipairs(xinfo('GROUPS', key)) do
      if g.name == group then count = count + abandoned(key) + unread(key, g) end
    end
  end
  return count
end

-- trim removes what every group has acked and is older than the retention, and what dead members left behind.
-- A stream with no durable group keeps everything for the first, unless the producer allows unroutable messages.
function operations.trim(retention, allowUnroutable)
  local now = call('TIME')
  for _, key in ipairs(streams(partition)) do
    local keepFrom, trimmable = now[1] * 1000 + math.floor(now[2] / 1000) - retention, allowUnroutable
    for _, g in ipairs(xinfo('GROUPS', key)) do
      if not alive(g.name) then call('XGROUP', 'DESTROY', key, g.name) else
        trimmable = trimmable or not isMember(g.name)
        local oldest = call('XPENDING', key, g.name)[2] or ids(call('XRANGE', key, '(' .. g['last-delivered-id'], '+', 'COUNT', 1))[1]
        if oldest then keepFrom = math.min(keepFrom, oldest:match('%d+')) end
      end
    end
    if trimmable then call('XTRIM', key, 'MINID', math.max(keepFrom, 0)) end
  end
end

function operations.renew(lease, retention)
  if call('PEXPIRE', member, lease) == 0 then return operations.check() end
  for _, key in ipairs(streams(partition)) do
    for _, c in ipairs(xinfo('CONSUMERS', key, group)) do
      if c.pending == 0 and not alive(c.name) then call('XGROUP', 'DELCONSUMER', key, group, c.name) end
    end
  end
  operations.trim(retention)
end

function operations.ping() end

function operations.delete()
  for _, key in ipairs(streams(-1)) do call('UNLINK', key) end
  call('DEL', destination)
end

return operations[ARGV[1]](unpack(ARGV, 5))
