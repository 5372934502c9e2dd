/*
 * alter.h
 *		Making a table's columns follow those of its source.
 */
#ifndef RIVET_BIGQUERY_ALTER_H
#define RIVET_BIGQUERY_ALTER_H

#include "bigquery/table.h"

/* Makes the table's alterations, and reads its resource again. */
extern void bigquery_alter(BigQueryTable *table);

/* The same alterations, as a person would make them. */
extern char *bigquery_alter_script(const BigQueryTable *table);

#endif
