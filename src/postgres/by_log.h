/*
 * by_log.h
 *		Reading a table's changes from the WAL, after a copy of the table.
 */
#ifndef RIVET_POSTGRES_BY_LOG_H
#define RIVET_POSTGRES_BY_LOG_H

#include "postgres/captured.h"
#include "postgres/selection.h"

/* Raises an error unless the WAL says all that the job needs, and the owner may know it. */
extern Leaves *by_log_check(const Selection *selection);

/* If a read from the bookmark would yield nothing, moves it as that read would. */
extern bool by_log_skip(const Selection *selection, Captured *captured, Bookmark *bookmark);

extern void read_by_log(const Selection *selection, Captured *captured, ReadRequest *request);

#endif
