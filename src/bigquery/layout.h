/*
 * layout.h
 *		The partitioning and clustering of a table that a job creates.
 */
#ifndef RIVET_BIGQUERY_LAYOUT_H
#define RIVET_BIGQUERY_LAYOUT_H

#include "base/config.h"
#include "net/json.h"
#include "row/plan.h"

typedef struct BigQueryLayout BigQueryLayout;

/* Reads "partition_by" and "cluster_by". */
extern BigQueryLayout *bigquery_layout_define(Config *config);

/* Adds the layout to a table resource.  Raises an error if the columns do not suit it. */
extern void bigquery_layout_apply(const BigQueryLayout *layout, const RowPlan *plan, json_t *table);

/* Clusters by the first four columns of the key that allow it, until a layout says otherwise. */
extern void bigquery_layout_cluster_on_key(const RowPlan *plan, json_t *table);

#endif
