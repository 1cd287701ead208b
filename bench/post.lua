-- wrk -s post.lua URL -- KEY USERS BODY SEED MOST: posts BODY, with @USER@, @ORDER@ and @KEY@ drawn anew each time.
-- Unless MOST is 0, the callers fall silent after that many.
local users, body
local random = math.random

function init(args)
    wrk.headers["Authorization"] = args[1] ~= "" and "Bearer " .. args[1] or nil
    wrk.headers["Content-Type"] = "application/json"
    users, body = tonumber(args[2]), args[3]
    math.randomseed(tonumber(args[4]))
    local left = tonumber(args[5])
    if left > 0 then
        function delay()
            left = left - 1
            return left < 0 and 86400000 or 0
        end
    end
end

local function word() return string.format("%08x", random(0, 0xffffffff)) end

function request()
    local drawn = { USER = random(0, users - 1), ORDER = random(1, 999999), KEY = word() .. word() .. word() .. word() }
    return wrk.format("POST", nil, nil, (body:gsub("@(%u+)@", drawn)))
end

function done(summary)
    local e = summary.errors
    print(string.format("answered=%d errors=%d", summary.requests, e.connect + e.read + e.write + e.status + e.timeout))
end
