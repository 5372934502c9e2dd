/*
 * incremental.h
 *		The two ways to read what is new in this database.
 */
#ifndef RIVET_POSTGRES_INCREMENTAL_H
#define RIVET_POSTGRES_INCREMENTAL_H

#include "postgres/leaves.h"
#include "postgres/moment.h"
#include "postgres/selection.h"

/* For local heaps whose xmin the owner may read: sends what the last run's snapshot missed. */
extern void read_by_snapshot(Selection *selection, Leaves *leaves, Moment *moment,
							 ReadRequest *request);

/* SourceOps.skip for it.  Where looking would cost more than opening the sinks, it does not look.
 */
extern bool by_snapshot_skip(Selection *selection, Leaves *leaves, Moment *moment,
							 Bookmark *bookmark);

/* A session may keep its cached numbers for days, so they come in no order. */
extern bool column_has_cached_sequence(Oid relid, const char *column);

/* For anything else: sends the rows whose cursor is past the bookmark. */
extern void read_by_cursor(Selection *selection, ReadRequest *request);

#endif
