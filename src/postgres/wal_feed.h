/*
 * wal_feed.h
 *		The feed of a cdc job on this database: logical decoding, in the run's own process.
 */
#ifndef RIVET_POSTGRES_WAL_FEED_H
#define RIVET_POSTGRES_WAL_FEED_H

#include "postgres/captured.h"
#include "row/feed.h"

/* Locks and checks a source's table, and gives the source somewhere to find its changes. */
typedef Captured *(*WalFeedJoin)(Source *source, int memory_kb);

extern Feed *wal_feed_open(const char *job, bool allow_unbounded_wal, WalFeedJoin join);

#endif
