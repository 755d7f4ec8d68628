// A keeper has Node load this file into npm, so that npm reports the command that it has chosen and
// exits, where it would have started that command and stayed. `npx.py` is the other end of fd 3.
//
// If an npm does not make the calls that are replaced here, it runs the server as it always does.
'use strict'

const childProcess = require('child_process')
const fs = require('fs')

const KEEPER = 3
const OWN_OPTION = /--require "(?:[^"\\]|\\.)*npx_hook\.cjs"( ?)/
const INSTALL_FOLDER = /\/_npx\/[0-9a-f]+$/

// Writes one line in the format of `wire.py`.
function report (verb, ...fields) {
  const words = fields.map(field => Buffer.from(String(field)).toString('hex'))
  fs.writeFileSync(KEEPER, [verb, ...words].join(' ') + '\n')
}

// Takes the keeper's option out of NODE_OPTIONS, so that nothing which npm starts inherits it.
// Returns false if the option was not there.
function restoreNodeOptions () {
  const match = OWN_OPTION.exec(process.env.NODE_OPTIONS || '')
  if (!match) return false
  process.env.NODE_OPTIONS = process.env.NODE_OPTIONS.replace(OWN_OPTION, '')
  // A space follows the option only if the user had set the variable.
  if (!match[1] && !process.env.NODE_OPTIONS) delete process.env.NODE_OPTIONS
  return true
}

// Reports the bytes that npm would at least go on holding if it stayed. That leaves out the pages of
// Node itself, which other processes share, and all that V8 may give back once npm is idle.
function reportMemory () {
  try {
    let heap = 0
    let kept = 0
    for (const space of require('v8').getHeapSpaceStatistics()) {
      heap += space.physical_space_size
      if (!space.space_name.startsWith('new_')) kept += space.space_used_size
    }
    if (process.platform === 'linux') {
      const anonymous = /RssAnon:\s*(\d+)/.exec(fs.readFileSync('/proc/self/status', 'latin1'))
      kept += anonymous[1] * 1024 - heap
    }
    report('memory', Math.max(kept, 0))
  } catch (error) {
    // The server matters more than this figure.
  }
}

// npm makes a package's folder in its cache just before it looks inside and installs what is
// missing. It waits there until the keeper has locked the folder.
function waitBeforeInstalling () {
  const { mkdir } = fs.promises
  fs.promises.mkdir = async (path, options) => {
    const made = await mkdir(path, options)
    if (INSTALL_FOLDER.test(path)) {
      reportMemory()
      report('folder', path)
      fs.readSync(KEEPER, Buffer.alloc(1), 0, 1, null)
    }
    return made
  }
}

// npm starts install scripts through the same function, under the names of their own events.
function exitInPlaceOfRunning () {
  const { spawn } = childProcess
  childProcess.spawn = (...call) => {
    const [shell, args, { env, cwd, stdio } = {}] = call
    if (!env || env.npm_lifecycle_event !== 'npx' || stdio !== 'inherit') return spawn(...call)
    if (cwd !== process.cwd()) {
      // npm is running the command in workspaces, perhaps in several.
      report('stays')
      childProcess.spawn = spawn
      return spawn(...call)
    }
    const variables = Object.entries(env).filter(([, value]) => value !== undefined)
    const argv = [shell, ...args]
    reportMemory()
    report('launch', cwd, 0, argv.length, ...argv, ...variables.map(pair => pair.join('=')))
    // npm's own listener would take this exit for a bug.
    process.removeAllListeners('exit')
    process.exit(0)
  }
}

// True if fd 3 is still the keeper's socket, which a version manager may have closed.
function hasKeeper () {
  try {
    // Node's `realpathSync` rereads the last plain stat's result, and follows no link if that was a
    // socket's. npm, which is started through a link, would then not find its own modules.
    return fs.fstatSync(KEEPER, { bigint: true }).isSocket()
  } catch (error) {
    return false
  }
}

if (restoreNodeOptions() && hasKeeper()) {
  waitBeforeInstalling()
  exitInPlaceOfRunning()
}
