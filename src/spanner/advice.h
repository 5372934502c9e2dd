/*
 * advice.h
 *		What rivet_check() says about a Spanner source's cursor.
 */
#ifndef RIVET_SPANNER_ADVICE_H
#define RIVET_SPANNER_ADVICE_H

#include "spanner/catalog.h"

/* `table` is NULL for a query. */
extern void spanner_advise_on_cursor(SpannerClient *client, SpannerDialect dialect,
									 const SpannerTable *table, const SourceSpec *spec,
									 const ReadRequest *request);

#endif
