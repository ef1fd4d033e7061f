// node peer.mjs QUEUE fill|close URL ORDERS WAIT_MS: one job queue's side of the comparison. See main.cpp.
import { EventEmitter } from 'node:events'
import { setTimeout } from 'node:timers/promises'

const [name, step, url] = process.argv.slice(2)
const [orders, waitMs] = process.argv.slice(5).map(Number)
const inFlight = 100

function stop (error) {
  console.error(error)
  process.exit(1)
}

async function asker (sql) {
  const { default: pg } = await import('pg')
  const client = new pg.Client(url)
  await client.connect()
  return async () => Number((await client.query(sql)).rows[0].count)
}

// Each queue can `add` jobs, be made ready to `start` on them, and count those that are not stored as finished.
const queues = {
  // Its manual has large batches, several workers, and no pause after a full batch.
  async 'pg-boss' (handle) {
    const { PgBoss } = await import('pg-boss')
    const boss = await new PgBoss(url).on('error', stop).start()
    await boss.createQueue('orders')
    const workers = waitMs > 0 ? 4 : 2
    const options = {
      localConcurrency: workers,
      batchSize: waitMs > 0 ? inFlight / workers : 1000,
      burstWhenBatchFull: true,
      pollingIntervalSeconds: 0.5
    }
    return {
      add: jobs => boss.insert('orders', jobs.map(data => ({ data }))),
      start: async began => {
        began()
        await boss.work('orders', options, batch => Promise.all(batch.map(handle)))
      },
      unfinished: await asker("SELECT count(*) FROM pgboss.job WHERE state <> 'completed'")
    }
  },

  // Its page on performance has a local queue, results stored in batches, and 24 jobs at once.
  async 'Graphile Worker' (handle) {
    const { Logger, makeWorkerUtils, run } = await import('graphile-worker')
    const logger = new Logger(() => (level, message) => level === 'error' && stop(message))
    const utilities = await makeWorkerUtils({ connectionString: url, logger })
    await utilities.migrate()
    const worker = {
      connectionString: url,
      concurrentJobs: waitMs > 0 ? inFlight : 24,
      localQueue: { size: waitMs > 0 ? inFlight + 1 : 500 },
      maxPoolSize: 25,
      completeJobBatchDelay: 0,
      failJobBatchDelay: 0
    }
    return {
      add: jobs => utilities.addJobs(jobs.map(payload => ({ identifier: 'close', payload }))),
      start: began => {
        const events = new EventEmitter().setMaxListeners(0).once('pool:create', began)
        return run({ preset: { worker }, taskList: { close: handle }, crontab: '', events, logger })
      },
      unfinished: await asker('SELECT count(*) FROM graphile_worker._private_jobs')
    }
  },

  // Its guide has a concurrency of 100 or more. The jobs are delayed, as an order's timeout would be.
  async BullMQ (handle) {
    const { Queue, Worker } = await import('bullmq')
    const connection = { url }
    const queue = new Queue('orders', { connection }).on('error', stop)
    return {
      add: jobs => queue.addBulk(jobs.map(data => ({ name: 'close', data, opts: { jobId: data.key, delay: 1 } }))),
      start: async began => {
        const worker = new Worker('orders', handle, { connection, concurrency: inFlight, autorun: false })
        await worker.on('error', stop).waitUntilReady()
        began()
        worker.run().catch(stop)
      },
      unfinished: async () => orders - await queue.getCompletedCount()
    }
  }
}

const everyRun = Promise.withResolvers()
let runs = 0
const queue = await queues[name](async () => {
  if (waitMs > 0) await setTimeout(waitMs)
  runs += 1
  if (runs === orders) everyRun.resolve()
})

let start = performance.now()
if (step === 'fill') {
  const jobs = Array.from({ length: orders }, (_, number) => ({ key: `order-${number}` }))
  while (jobs.length > 0) await queue.add(jobs.splice(0, 1000))
} else {
  await queue.start(() => { start = performance.now() })
  await everyRun.promise
  while (await queue.unfinished() > 0) await setTimeout(5)
  if (runs !== orders) stop(`${name} ran ${runs} jobs for ${orders} orders`)
}
process.stdout.write(`${(performance.now() - start) / 1000}\n`, () => process.exit(0))
