/*
 * scan.h
 *		Running a SELECT through the planner, and handing on its rows without copying them.
 */
#ifndef RIVET_POSTGRES_SCAN_H
#define RIVET_POSTGRES_SCAN_H

#include "nodes/parsenodes.h"
#include "storage/block.h"
#include "utils/snapshot.h"

#include "postgres/sieve.h"

/* Raises an error unless the text is one SELECT.  Looks at nothing but the text. */
extern RawStmt *scan_parse(const char *sql);

/* Also locks what the statement reads, until the transaction ends. */
extern Query *scan_analyze(const char *sql);
extern RowSchema *scan_describe(const char *sql);

/* Gets each row. */
typedef void (*ScanCallback)(Datum *values, bool *isnull, void *argument);

/* Reads with the current user's rights. */
extern void scan_execute(const char *sql, Snapshot snapshot, ScanCallback callback, void *argument);

/* The same, if each row is one of the run's: the planner's estimate then shows in its progress. */
extern void scan_for_run(const char *sql, Snapshot snapshot, ScanCallback callback, void *argument);

/* For a run's rows, which workers may help to read.  Sets the estimate unless only new ones go. */
extern void scan_sift(const char *sql, Snapshot snapshot, Sieve *sieve);

/* SourceOps.read_part, for this and scan_ranges(). */
extern void scan_part(ReadRequest *request, StringInfo task, StringInfo report);

typedef struct BlockRange
{
	Oid leaf;
	BlockNumber start;
	BlockNumber end; /* the first that is left out */
} BlockRange;

/*
 * Reads the rows that lie in a list of BlockRange, and returns how many ranges it has read: the
 * first, and the next ones until the sieve's step is full (see row/step.h).  Returns -1, having
 * read nothing, if the plan is more than sequential scans of heaps; selection_scan_ranges() has an
 * answer to that.
 */
extern int scan_ranges(const char *sql, List *ranges, Snapshot snapshot, Sieve *sieve);

typedef struct ScanEstimate
{
	int64 rows;
	double cost;
} ScanEstimate;

extern ScanEstimate scan_estimate(const char *sql, Snapshot snapshot);

/* Reads only if the planner expects that to take a few milliseconds, and returns whether it did. */
extern bool scan_if_cheap(const char *sql, Snapshot snapshot, ScanCallback callback,
						  void *argument);

extern bool scan_finds_row(const char *sql, Snapshot snapshot);

static inline void
scan_next_row(Row *row, Datum *values, bool *isnull)
{
	row->values = values;
	row->isnull = isnull;
	row->number++;
}

#endif
