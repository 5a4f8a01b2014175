-- Runs a site's job_submit.lua in a twin. lua.py puts `folder` and `script` before these lines.
-- The script finds its neighbours in the folder, wherever the site installs them. It writes no file and starts no program.

local open, load_file, lines, input = io.open, loadfile, io.lines, io.input

-- /etc/slurm/a/b.lua may be a/b.lua or b.lua in the folder.
local function neighbour(path)
    if type(path) ~= "string" or path:sub(1, #folder + 1) == folder .. "/" then return path end
    local rest = path
    while rest do
        local file = rest ~= "" and open(folder .. "/" .. rest)
        if file then
            file:close()
            return folder .. "/" .. rest
        end
        rest = rest:match("^[^/]*/(.*)")
    end
    return path
end

function loadfile(path, ...) return load_file(neighbour(path), ...) end
function dofile(path) return assert(loadfile(path))() end
function io.lines(path, ...) return lines(neighbour(path), ...) end
function io.input(path) return input(neighbour(path)) end

function io.open(path, mode)
    if mode and mode:find("[wa+]") then return open("/dev/null", mode) end
    return open(neighbour(path), mode or "r")
end

local output = io.output
function io.output(file) return output(type(file) == "string" and "/dev/null" or file) end
function io.popen(_, mode) return open("/dev/null", mode or "r") end
function os.execute() if _VERSION == "Lua 5.1" then return 127 * 256 else return nil, "exit", 127 end end
function os.remove() return true end
function os.rename() return true end
function os.tmpname() return "/dev/null" end

-- Modules in C could do all of that, so only those in Lua are found.
local searchers = package.searchers or package.loaders
package.loadlib, searchers[4], searchers[3] = nil, nil, nil
searchers[2] = function(name)
    for pattern in ("?.lua;?/init.lua;" .. package.path):gmatch("[^;]+") do
        local path = pattern:gsub("%?", function() return (name:gsub("%.", "/")) end)
        local chunk, problem = loadfile(path)
        if chunk then return chunk end
        if not problem:find("^cannot open") then error(problem, 0) end
    end
    return " no such Lua file beside job_submit.lua, and a twin loads no module in C"
end

local result = dofile(script)

-- Many scripts let root's jobs pass untouched. The question is what users get, so root is shown to them as nobody.
local submit, nobody = slurm_job_submit, 65534
if type(submit) == "function" then
    function slurm_job_submit(job, partitions, uid)
        if uid ~= 0 then return submit(job, partitions, uid) end
        for key, value in pairs({ user_id = nobody, group_id = nobody, user_name = "nobody" }) do rawset(job, key, value) end
        return submit(job, partitions, nobody)
    end
end
return result
