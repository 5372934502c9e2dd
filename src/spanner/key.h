/*
 * key.h
 *		Finding rows by their primary key.
 */
#ifndef RIVET_SPANNER_KEY_H
#define RIVET_SPANNER_KEY_H

#include "row/row.h"
#include "spanner/client.h"
#include "spanner/sql.h"

typedef struct TableKey
{
	SpannerDialect dialect;
	const RowSchema *schema;
	const SpannerType *row_type;
} TableKey;

/* Bytes that are equal for rows with equal keys, however their values are spelt. */
extern Wire key_identity(const TableKey *key, const SpannerValue *row);

/* How many keys one statement can name, beside these parameters. */
extern int key_batch_size(const TableKey *key, List *params);

/* Ends the statement with a condition that finds the keys of `rows`, each an array of values. */
extern void key_add_condition(const TableKey *key, List *rows, SpannerStatement *statement);

#endif
