/*
 * share.h
 *		A plain scan, read a chunk of blocks at a time by whichever process is free.
 */
#ifndef RIVET_POSTGRES_SHARE_H
#define RIVET_POSTGRES_SHARE_H

#include "executor/execdesc.h"

#include "postgres/blocks.h"
#include "postgres/sieve.h"

/*
 * For the leader: reads a list of BlockRange, with workers if they would help, and returns how many
 * ranges have been read.  If `may_stop`, that is the first and more until the step is full.
 */
extern int share_lead(const QueryDesc *query, BlockScan *blocks, List *ranges, bool may_stop,
					  Sieve *sieve);

/* For a worker: first the leader's plan, and once that is started, its own share. */
extern PlannedStmt *share_unpack_plan(StringInfo task);
extern void share_help(BlockScan *blocks, ReadRequest *request, StringInfo task, StringInfo report);

/* Tells a user who asked for workers that the plan is not one for postgres/blocks.h. */
extern void share_decline(const Sieve *sieve);

#endif
