/*
 * merge.h
 *		MODE_UPSERT: a run's rows are staged as a change log, and a MERGE applies its latest ones.
 */
#ifndef RIVET_BIGQUERY_MERGE_H
#define RIVET_BIGQUERY_MERGE_H

#include "bigquery/table.h"

typedef struct Merge Merge;

/* For bigquery_table_open().  Turns the table's `plan` into that of the staged rows. */
extern Merge *merge_begin(BigQueryTable *table);

/* The row as it is staged, until the next call; or NULL for a truncate, which is only noted. */
extern const Row *merge_stage_row(Merge *merge, const Row *row);

/* For SinkOps.  `merge` may be NULL. */
extern void merge_split(const Merge *merge, StringInfo note);
extern void merge_end_part(const Merge *merge, StringInfo report);
extern void merge_join(Merge *merge, StringInfo report);

/* Whether the table's old rows must go first. */
extern bool merge_truncates(const Merge *merge);

/* The staging table's "fields", given those of the table. */
extern json_t *merge_staging_fields(const Merge *merge, const json_t *fields);

/* In UTF-8, once all rows are staged.  `condition` is one of partitions_split(), or NULL. */
extern char *merge_sql(const Merge *merge, const char *staging, const char *condition);

#endif
