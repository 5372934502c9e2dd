/*
 * outlet.h
 *		One sink's share of a read: the source's rows, in the shape that this sink opened with.
 */
#ifndef RIVET_OUTLET_H
#define RIVET_OUTLET_H

#include "job/delivery.h"

typedef struct Outlet Outlet;

/* The source's columns, in the forms that this delivery's sink wants. */
extern RowSchema *outlet_wanted_columns(const Delivery *delivery, const RowSchema *source);

/* Adds to `read` any column that this sink wants in another form. */
extern Outlet *outlet_begin(Delivery *delivery, const ReadRequest *request, RowSchema *read);

extern void outlet_write(Outlet *outlet, const Row *row);
extern void outlet_end_page(Outlet *outlet);
extern void outlet_end(Outlet *outlet);

/* For job/retry.h. */
extern const Delivery *outlet_delivery(const Outlet *outlet);
extern int64 outlet_last_number(const Outlet *outlet);
extern bool outlet_awaits(Outlet *outlet, const Row *row);

#endif
